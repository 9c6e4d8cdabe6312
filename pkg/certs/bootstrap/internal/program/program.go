// Package program follows the flags of a control plane's programs through their Pods' mounts to the node's files.
package program

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// Name is a program's, and that of its static Pod.
type Name string

const (
	APIServer         Name = "kube-apiserver"
	ControllerManager Name = "kube-controller-manager"
	Scheduler         Name = "kube-scheduler"
	Etcd              Name = "etcd"
	Kubelet           Name = "kubelet"
)

// Program is a command line, and what it can see of the node.
type Program struct {
	Name  Name
	Flags []Flag
	// Doubt, if set, says why the program may have other mounts than these.
	Doubt string

	mounts []mount
	// field is where a kubeadm config has the program. It is empty for a Pod.
	field string
}

// Flag is one argument.
type Flag struct {
	Name, Value string
	// At is where the input sets it. It is zero for a flag that kubeadm adds.
	At manifest.Value
}

type mount struct {
	name, inPod string
	// onNode is empty for a volume that is not a hostPath.
	onNode   string
	pathType string
}

// wholeNode is what a program sees that runs in no Pod.
var wholeNode = []mount{{inPod: "/", onNode: "/"}}

// Flag returns the value that wins, or "".
func (p Program) Flag(name string) (value string) {
	for _, flag := range p.Flags {
		if flag.Name == name {
			value = flag.Value
		}
	}
	return value
}

// MountedFrom returns the node's path of a named volume, or "".
func (p Program) MountedFrom(volume string) string {
	for _, m := range p.mounts {
		if m.name == volume {
			return m.onNode
		}
	}
	return ""
}

// Container returns the one that runs the program: that of its name, or else the first.
func Container(name Name, pod manifest.Value) manifest.Value {
	containers := pod.Items("spec", "containers")
	if len(containers) == 0 {
		return manifest.Value{}
	}
	named := slices.IndexFunc(containers, func(c manifest.Value) bool { return c.Text("name") == string(name) })
	return containers[max(named, 0)]
}

// OfPod reads a static Pod's manifest.
func OfPod(name Name, pod manifest.Value) Program {
	p, container := Program{Name: name}, Container(name, pod)
	words := slices.Concat(container.Items("command"), container.Items("args"))
	for i, word := range words {
		text, isFlag := strings.CutPrefix(word.Text(), "--")
		flag, value, joined := strings.Cut(text, "=")
		if !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1].Text(), "-") {
			value = words[i+1].Text()
		}
		if isFlag {
			p.Flags = append(p.Flags, Flag{flag, value, word})
		}
	}
	volumes := map[string]manifest.Value{}
	for _, volume := range pod.Items("spec", "volumes") {
		volumes[volume.Text("name")] = volume.Get("hostPath")
	}
	for _, entry := range container.Items("volumeMounts") {
		m, source := mount{name: entry.Text("name"), inPod: entry.Text("mountPath")}, volumes[entry.Text("name")]
		if source.Text("path") != "" && entry.Text("subPathExpr") == "" {
			m.onNode = path.Join(source.Text("path"), entry.Text("subPath"))
		}
		if entry.Text("subPath") == "" {
			m.pathType = source.Text("type")
		}
		p.mounts = append(p.mounts, m)
	}
	return p
}

// ExtraArgs returns the flags in a field such as extraArgs, which was a map before it became a list.
func ExtraArgs(args manifest.Value) (flags []Flag) {
	for _, arg := range args.Items() {
		flags = append(flags, Flag{arg.Text("name"), arg.Text("value"), arg})
	}
	for name, value := range args.Fields() {
		flags = append(flags, Flag{name, value.Text(), value})
	}
	return flags
}

// ExtraArg returns one flag of a component in a kubeadm config.
func ExtraArg(component manifest.Value, name string) (value string, set bool) {
	p := Program{Flags: ExtraArgs(component.Get("extraArgs"))}
	return p.Flag(name), slices.ContainsFunc(p.Flags, func(flag Flag) bool { return flag.Name == name })
}

// OfKubelet returns the kubelet with those flags. It runs on the node itself.
func OfKubelet(flags []Flag) Program { return Program{Name: Kubelet, Flags: flags, mounts: wholeNode} }

// trustStores are mounted for the API server and the controller manager, where the node has them.
var trustStores = []string{
	"/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates", "/usr/share/ca-certificates",
	"/usr/local/share/ca-certificates",
}

// These are the flags that kubeadm sets to files of its PKI folder.
const (
	apiServerFiles = `client-ca-file=ca.crt tls-cert-file=apiserver.crt tls-private-key-file=apiserver.key
		kubelet-client-certificate=apiserver-kubelet-client.crt kubelet-client-key=apiserver-kubelet-client.key
		requestheader-client-ca-file=front-proxy-ca.crt
		proxy-client-cert-file=front-proxy-client.crt proxy-client-key-file=front-proxy-client.key
		service-account-key-file=sa.pub service-account-signing-key-file=sa.key`
	managerFiles = `root-ca-file=ca.crt cluster-signing-cert-file=ca.crt cluster-signing-key-file=ca.key
		service-account-private-key-file=sa.key`
	etcdClientFiles = `etcd-cafile=etcd/ca.crt
		etcd-certfile=apiserver-etcd-client.crt etcd-keyfile=apiserver-etcd-client.key`
	etcdFiles = `trusted-ca-file=etcd/ca.crt cert-file=etcd/server.crt key-file=etcd/server.key
		peer-trusted-ca-file=etcd/ca.crt peer-cert-file=etcd/peer.crt peer-key-file=etcd/peer.key`
)

// OfConfig returns the static Pods that kubeadm makes from a ClusterConfiguration. node is the InitConfiguration
// or the JoinConfiguration, and pki the folder of the certificates.
func OfConfig(cluster, node manifest.Value, pki string) []Program {
	same := func(name, dir string) mount { return mount{name: name, inPod: dir, onNode: dir} }
	inPKI := func(commandLine string) (flags []Flag) {
		for word := range strings.FieldsSeq(commandLine) {
			name, file, _ := strings.Cut(word, "=")
			flags = append(flags, Flag{Name: name, Value: path.Join(pki, file)})
		}
		return flags
	}
	shared := []mount{same("k8s-certs", pki), same("ca-certs", trustStores[0])}
	for _, dir := range trustStores[1:] {
		shared = append(shared, same(strings.ReplaceAll(dir[1:], "/", "-"), dir))
	}
	server := Program{Name: APIServer, field: "apiServer", mounts: slices.Clone(shared), Flags: inPKI(apiServerFiles)}
	const managerConf, schedulerConf = "/etc/kubernetes/controller-manager.conf", "/etc/kubernetes/scheduler.conf"
	flexVolumes, _ := ExtraArg(cluster.Get("controllerManager"), "flex-volume-plugin-dir")
	programs := []Program{{
		Name: ControllerManager, field: "controllerManager",
		mounts: append(slices.Clone(shared), same("kubeconfig", managerConf),
			same("flexvolume-dir", cmp.Or(flexVolumes, "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"))),
		Flags: append(inPKI(managerFiles), Flag{Name: "kubeconfig", Value: managerConf}),
	}, {
		Name: Scheduler, field: "scheduler", mounts: []mount{same("kubeconfig", schedulerConf)},
		Flags: []Flag{{Name: "kubeconfig", Value: schedulerConf}},
	}}
	if external := cluster.Get("etcd", "external"); external.IsEmpty() {
		server.Flags = append(server.Flags, inPKI(etcdClientFiles)...)
		data := cmp.Or(cluster.Text("etcd", "local", "dataDir"), "/var/lib/etcd")
		programs = append(programs, Program{
			Name: Etcd, field: "etcd.local", mounts: []mount{same("etcd-certs", path.Join(pki, "etcd")),
				same("etcd-data", data)},
			Flags: inPKI(etcdFiles),
		})
	} else {
		for _, field := range []string{"caFile", "certFile", "keyFile"} {
			if file := external.Text(field); path.IsAbs(file) {
				server.mounts = append(server.mounts, same("etcd-certs-"+field, path.Dir(file)))
			}
		}
	}
	programs = append([]Program{server}, programs...)
	for i := range programs {
		programs[i].override(cluster.Get(strings.Split(programs[i].field, ".")...))
		if !node.Get("patches").IsEmpty() {
			programs[i].Doubt = "kubeadm's patches may add one"
		}
	}
	return programs
}

// override applies extraArgs and extraVolumes, which replace kubeadm's own of the same name.
func (p *Program) override(component manifest.Value) {
	extra := ExtraArgs(component.Get("extraArgs"))
	p.Flags = append(slices.DeleteFunc(p.Flags, func(own Flag) bool {
		return slices.ContainsFunc(extra, func(flag Flag) bool { return flag.Name == own.Name })
	}), extra...)
	if component.Text("extraVolumes") != "" {
		p.Doubt = "extraVolumes is a variable"
	}
	for _, volume := range component.Items("extraVolumes") {
		m := mount{volume.Text("name"), volume.Text("mountPath"), volume.Text("hostPath"), volume.Text("pathType")}
		if isVariable(m.inPod + m.onNode + volume.Text()) {
			p.Doubt = "extraVolumes has a variable"
			continue
		}
		p.mounts = append(slices.DeleteFunc(p.mounts, func(own mount) bool { return own.name == m.name }), m)
	}
}

// isVariable reports text that clusterctl, a template or the kubelet replaces.
func isVariable(text string) bool { return strings.Contains(text, "$") || strings.Contains(text, "{{") }

// mountOf returns the deepest mount above a path in the Pod, and the rest of the path.
func (p Program) mountOf(file string) (found mount, rest string, mounted bool) {
	file = path.Join("/", file)
	for _, m := range p.mounts {
		dir := strings.TrimSuffix(path.Clean(m.inPod), "/")
		if below, ok := strings.CutPrefix(file+"/", dir+"/"); ok && (!mounted || len(below) <= len(rest)) {
			found, rest, mounted = m, below, true
		}
	}
	return found, strings.TrimSuffix(rest, "/"), mounted
}
