package kubeadm

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/program"
)

var staticPods = []program.Name{program.APIServer, program.ControllerManager, program.Scheduler, program.Etcd}

func podFile(name program.Name) string { return "../manifests/" + string(name) + ".yaml" }

func staticPodFiles() (names []string) {
	for _, name := range staticPods {
		names = append(names, podFile(name))
	}
	return names
}

// document returns the first of a YAML file, or reports why it cannot.
func (n *node) document(item *keycheck.Item) manifest.Value {
	if item == nil || item.Unseen {
		return manifest.Value{}
	}
	documents, err := manifest.Documents(manifest.File{Name: item.Object, Data: item.Data})
	if err == nil && len(documents) == 0 {
		err = problem.Failf("it is empty")
	}
	if err != nil {
		n.Unreadable(item.Object, err).Fixf("restore the file").Place = item.Place
		return manifest.Value{}
	}
	return documents[0]
}

func (n *node) readPods() {
	for _, name := range staticPods {
		if pod := n.document(n.items[podFile(name)]); pod.Exists() {
			n.pods[name] = program.OfPod(name, pod)
			if name == program.APIServer {
				n.image = program.Container(name, pod).Text("image")
			}
		}
	}
}

// flagSource is the static Pods or the config, as the place of the programs' flags.
type flagSource struct {
	*node
	place func(program.Name) finding.Place
	// isRunning is set if the programs are past the time when kubeadm makes their files.
	isRunning bool
}

func (s flagSource) Place(name program.Name, flag program.Flag) finding.Place {
	place := s.place(name)
	if place.File != "" {
		place.Line = flag.At.Line()
	}
	return place
}

func (s flagSource) Open(file program.File) *keycheck.Item {
	located := s.locate(file.OnNode)
	if file.Flag.Name == program.EncryptionFlag {
		s.encryptionConfigs[located] = true
	}
	name := s.names[located]
	if name == "" {
		return s.open(s.Place(file.Program, file.Flag), file.NamedBy(), file.OnNode)
	}
	if !s.hasAny(name) && s.isRunning {
		s.Errorf(finding.FileMissing, s.folder.place(name), "%s is missing, and %s names it", shown(name),
			file.NamedBy()).
			Fixf("restore it from another control-plane node or a backup")
	}
	return s.take(name)
}

// checkPrograms follows the flags in the static Pods, and those that the config adds to them.
func (n *node) checkPrograms() {
	var pods, planned []program.Program
	for _, name := range staticPods {
		if pod, exists := n.pods[name]; exists {
			pods = append(pods, pod)
		}
	}
	podPlace := func(name program.Name) finding.Place { return n.place(podFile(name)) }
	program.Check(n.Checker, flagSource{n, podPlace, true}, pods...)
	if n.role == controlPlane && n.config.cluster.Exists() {
		planned = program.OfConfig(n.config.cluster, n.config.node, n.certificatesDir)
	}
	for i, p := range planned {
		if pod, exists := n.pods[p.Name]; exists {
			planned[i].Flags = slices.DeleteFunc(p.Flags, func(flag program.Flag) bool {
				return !flag.At.Exists() || pod.Flag(flag.Name) == flag.Value
			})
		}
	}
	planned = append(planned, program.OfKubelet(n.kubeletArgs()))
	program.Check(n.Checker, flagSource{n, func(program.Name) finding.Place { return n.config.place() }, false},
		planned...)
	n.checkKubeletFiles()
	n.checkSpareManifests()
}

func (n *node) kubeletArgs() []program.Flag {
	return program.ExtraArgs(n.config.node.Get("nodeRegistration", "kubeletExtraArgs"))
}

// checkKubeletFiles checks what the kubelet's config names, and what it loads from its own folder without being told
// to.
func (n *node) checkKubeletFiles() {
	if n.root == "/" && !n.own {
		return // Only the PKI folder is known to be this machine's, so its kubelet may be another cluster's.
	}
	optional := func(file string) *keycheck.Item {
		item, _ := n.load(n.locate(file), path.Base(file)) // A node that has not joined has none of these.
		return item
	}
	configFile := optional(kubeletDir + "/config.yaml")
	config, checker := n.document(configFile), n.Checker
	if !config.Exists() {
		checker = n.Lenient() // The config may name another pair.
	}
	var flags []program.Flag
	for _, setting := range [][2]string{
		{"client-ca-file", "authentication.x509.clientCAFile"},
		{"tls-cert-file", "tlsCertFile"}, {"tls-private-key-file", "tlsPrivateKeyFile"},
	} {
		if value := config.Get(strings.Split(setting[1], ".")...); !value.IsEmpty() {
			file := value.Text()
			if !path.IsAbs(file) {
				file = path.Join(kubeletDir, file)
			}
			flags = append(flags, program.Flag{Name: setting[0], Value: file, At: value})
		}
	}
	program.Check(n.Checker, flagSource{n, func(program.Name) finding.Place { return configFile.Place }, true},
		program.OfKubelet(flags))

	const renewed = "move it away and restart the kubelet, which then gets a new one"
	if current := n.locate(kubeletPKI + "/" + rotatedClientFile); !n.checked[current] {
		item := optional(kubeletPKI + "/" + rotatedClientFile)
		for _, f := range n.Record(func() {
			n.Leaf(item, n.Pair(item, item), n.issuers[ClusterCA.Name], x509.ExtKeyUsageClientAuth)
		}) {
			f.Fixf("the kubelet prefers it to the certificate in kubelet.conf, so %s", renewed)
		}
	}
	args := optional(kubeletDir + "/kubeadm-flags.env")
	hasOwnPair := args != nil && bytes.Contains(args.Data, []byte("--tls-cert-file")) ||
		program.OfKubelet(append(flags, n.kubeletArgs()...)).Flag("tls-cert-file") != ""
	for _, f := range n.Record(func() {
		switch signed := optional(kubeletPKI + "/kubelet-server-current.pem"); {
		case hasOwnPair:
		case config.Text("serverTLSBootstrap") == "true" || !config.Exists() && signed != nil:
			checker.Leaf(signed, checker.Pair(signed, signed), keycheck.Issuer{}, x509.ExtKeyUsageServerAuth)
		default:
			n.checkSelfSignedPair(checker, optional(kubeletPKI+"/kubelet.crt"), optional(kubeletPKI+"/kubelet.key"))
		}
	}) {
		f.Fixf("the kubelet serves with it by default; with its other half, if it has one, %s", renewed)
	}
}

func (n *node) checkSelfSignedPair(checker keycheck.Checker, certificate, key *keycheck.Item) {
	if half := cmp.Or(certificate, key); half != nil && (certificate == nil || key == nil) {
		checker.Faultf(finding.FileMissing, half, "lacks its other half, so the kubelet does not start")
		return
	}
	chain := checker.Pair(certificate, key)
	// The kubelet never renews it, and by default nothing verifies it.
	if n.pods[program.APIServer].Flag("kubelet-certificate-authority") != "" {
		checker.Leaf(certificate, chain, keycheck.Issuer{})
	}
}

// checkSpareManifests finds a backup among the manifests. The kubelet loads every file there that is not hidden.
func (n *node) checkSpareManifests() {
	names, _ := n.disk.list(n.path("../manifests")) // Before kubeadm has run, there is no such folder.
	for _, name := range names {
		file := n.path("../manifests/" + name)
		if n.names[file] != "" || strings.HasPrefix(name, ".") || strings.Contains(name, "/") {
			continue
		}
		found, _ := n.disk.read(file) // What cannot be read is no Pod.
		pod := program.Name(manifest.Parse(string(found.data)).Text("metadata", "name"))
		if _, clashes := n.pods[pod]; clashes {
			n.Warnf(finding.ObjectClash, n.placeOf(file),
				"it is a second manifest of %s, and the kubelet may run either", pod).
				Fix = n.onTheNode(problem.Shell("mv", "-b", file, n.confDir+"/"))
		}
	}
}
