package program

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// EncryptionFlag names the API server's EncryptionConfiguration.
const EncryptionFlag = "encryption-provider-config"

var (
	// fileFlag matches the names of flags that take a file to read, except those in notInputs.
	fileFlag  = regexp.MustCompile(`(file|config|certificate|certificate-authority|-key)$`)
	notInputs = []string{"log-file", "runtime-config", "lock-file"}

	// keyFlags has the flag of the key for each flag of a certificate.
	keyFlags = map[string]string{
		"tls-cert-file": "tls-private-key-file", "kubelet-client-certificate": "kubelet-client-key",
		"proxy-client-cert-file": "proxy-client-key-file", "etcd-certfile": "etcd-keyfile",
		"cert-file": "key-file", "peer-cert-file": "peer-key-file", "client-cert-file": "client-key-file",
		"peer-client-cert-file": "peer-client-key-file", "cluster-signing-cert-file": "cluster-signing-key-file",
		"cluster-signing-kubelet-serving-cert-file":       "cluster-signing-kubelet-serving-key-file",
		"cluster-signing-kubelet-client-cert-file":        "cluster-signing-kubelet-client-key-file",
		"cluster-signing-kube-apiserver-client-cert-file": "cluster-signing-kube-apiserver-client-key-file",
		"cluster-signing-legacy-unknown-cert-file":        "cluster-signing-legacy-unknown-key-file",
	}
	caFlag = regexp.MustCompile(`(ca-?file|certificate-authority)$`)
)

const (
	sniFlag       = "tls-sni-cert-key"
	verifiersFlag = "service-account-key-file"
)

var signerFlags = []string{"service-account-signing-key-file", "service-account-private-key-file"}

type flagOf struct {
	program Name
	name    string
}

// handshakes are certificates that one program shows, with the CA that another verifies them by.
var handshakes = []struct{ certificate, ca flagOf }{
	{flagOf{APIServer, "proxy-client-cert-file"}, flagOf{APIServer, "requestheader-client-ca-file"}},
	{flagOf{APIServer, "etcd-certfile"}, flagOf{Etcd, "trusted-ca-file"}},
	{flagOf{Etcd, "cert-file"}, flagOf{APIServer, "etcd-cafile"}},
	{flagOf{Etcd, "peer-cert-file"}, flagOf{Etcd, "peer-trusted-ca-file"}},
}

// File is a file of the node that a program reads.
type File struct {
	Program Name
	Flag    Flag
	OnNode  string
}

// NamedBy returns the subject for a sentence about the file.
func (f File) NamedBy() string { return fmt.Sprintf("--%s of %s", f.Flag.Name, f.Program) }

// IsCheckedAsKeyMaterial is false for a file of which only the existence is checked, such as an audit policy.
func (f File) IsCheckedAsKeyMaterial() bool {
	name := f.Flag.Name
	return keyFlags[name] != "" || strings.HasSuffix(name, "key-file") || strings.HasSuffix(name, "-key") ||
		name == "etcd-keyfile" || name == EncryptionFlag || caFlag.MatchString(name)
}

// Node is where the programs run.
type Node interface {
	// Place returns where the input has a flag.
	Place(Name, Flag) finding.Place
	// Open returns a file, or reports why it is not at hand and returns nil.
	Open(File) *keycheck.Item
}

// paths returns the files in the Pod that a flag names.
func (f Flag) paths() []string {
	switch {
	case f.Name == sniFlag:
		pair, _, _ := strings.Cut(f.Value, ":")
		return strings.Split(pair, ",")
	case fileFlag.MatchString(f.Name) && !slices.Contains(notInputs, f.Name) && strings.ContainsAny(f.Value, "/.${"):
		return []string{f.Value}
	}
	return nil
}

// Files returns the node's files that the flags lead to. It reports nothing.
func (p Program) Files() (files []File) {
	for _, flag := range p.Flags {
		for _, inPod := range flag.paths() {
			if m, rest, _ := p.mountOf(inPod); m.onNode != "" && !isVariable(inPod) {
				files = append(files, File{p.Name, flag, path.Join(m.onNode, rest)})
			}
		}
	}
	return files
}

type follower struct {
	keycheck.Checker
	node         Node
	certificates map[flagOf]loaded
	verifiers    []*keycheck.Item
	signers      []*keycheck.Item
}

type loaded struct {
	item  *keycheck.Item
	chain keycheck.Certificates
}

// Check reports flags that lead to no file, and files that are not what their flags take.
func Check(checker keycheck.Checker, node Node, programs ...Program) {
	f := &follower{Checker: checker, node: node, certificates: map[flagOf]loaded{}}
	for _, p := range programs {
		f.checkProgram(p)
	}
	for _, h := range handshakes {
		if shown, ca := f.certificates[h.certificate], f.certificates[h.ca]; shown.chain != nil && ca.chain != nil {
			f.Leaf(shown.item, shown.chain, keycheck.Issuer{Name: ca.item.Name, Certificates: ca.chain})
		}
	}
	for _, signer := range f.signers {
		f.ServiceAccount(joined(f.verifiers), signer)
	}
}

// joined returns the files as one, or nil if one is not at hand.
func joined(items []*keycheck.Item) *keycheck.Item {
	if len(items) == 0 || slices.Contains(items, nil) {
		return nil
	}
	all := *items[0]
	for _, item := range items[1:] {
		all.Unseen = all.Unseen || item.Unseen
		all.Data, all.Unknown = slices.Concat(all.Data, []byte("\n"), item.Data), cmp.Or(all.Unknown, item.Unknown)
	}
	if all.Redacted && strings.Contains(string(all.Data), keycheck.WithheldKey) {
		return nil // A private key serves as its own public one.
	}
	return &all
}

func (f *follower) checkProgram(p Program) {
	opened := map[string]*keycheck.Item{}
	for _, flag := range p.Flags {
		var items []*keycheck.Item
		for _, inPod := range flag.paths() {
			var item *keycheck.Item
			if onNode := f.follow(p, flag, inPod); onNode != "" {
				item = f.node.Open(File{p.Name, flag, onNode})
			}
			items, opened[flag.Name] = append(items, item), item
		}
		if items != nil {
			f.checkContent(p, flag, items)
		}
	}
	for _, flag := range p.Flags {
		if keyFlag := keyFlags[flag.Name]; keyFlag != "" {
			certificate := opened[flag.Name]
			chain := f.Pair(certificate, opened[keyFlag])
			f.Leaf(certificate, chain, keycheck.Issuer{})
			f.certificates[flagOf{p.Name, flag.Name}] = loaded{certificate, chain}
		}
	}
}

func (f *follower) checkContent(p Program, flag Flag, items []*keycheck.Item) {
	switch item := items[0]; {
	case flag.Name == sniFlag && len(items) == 2:
		f.Leaf(item, f.Pair(item, items[1]), keycheck.Issuer{})
	case flag.Name == verifiersFlag:
		f.verifiers = append(f.verifiers, item)
	case slices.Contains(signerFlags, flag.Name):
		f.signers = append(f.signers, item)
	case flag.Name == EncryptionFlag:
		f.checkEncryptionConfig(p, flag, item)
	case caFlag.MatchString(flag.Name):
		// Go also trusts a server's own certificate that is listed as a root, so these need not be CAs.
		chain := f.Certificates(item)
		f.certificates[flagOf{p.Name, flag.Name}] = loaded{item, chain}
		if len(chain) == 1 {
			f.Dates(item, chain[0])
		}
	case item != nil && item.Unknown == "" && !item.Redacted && !item.Unseen &&
		slices.Contains(yamlExtensions, path.Ext(flag.Value)):
		if _, err := manifest.Documents(manifest.File{Name: item.Name, Data: item.Data}); err != nil {
			f.Errorf(finding.Unparsable, item.Place, "%s cannot read its --%s: %v", p.Name, flag.Name, err).
				Fixf("correct the file")
		}
	}
}

var yamlExtensions = []string{".yaml", ".yml"}

// checkEncryptionConfig also follows the sockets of KMS plugins, which the API server must see as it does a file.
func (f *follower) checkEncryptionConfig(p Program, flag Flag, item *keycheck.Item) {
	config := f.EncryptionConfig(item)
	if config == nil {
		return
	}
	for _, resource := range config.Resources {
		for _, provider := range resource.Providers {
			if provider.KMS == nil {
				continue
			}
			socket := strings.TrimPrefix(provider.KMS.Endpoint, "unix://")
			if _, _, mounted := p.mountOf(socket); !mounted && !strings.HasPrefix(socket, "/@") {
				f.notMounted(p, flag, fmt.Sprintf("%s has the KMS socket %s", item.Name, socket), socket)
			}
		}
	}
}

// follow returns the node's path of a file in the Pod, or reports why there is none.
func (f *follower) follow(p Program, flag Flag, inPod string) (onNode string) {
	place, named := f.node.Place(p.Name, flag), fmt.Sprintf("--%s of %s names %s", flag.Name, p.Name, inPod)
	m, rest, mounted := p.mountOf(inPod)
	switch {
	case isVariable(inPod):
		f.Unverifiedf(finding.ValueUnknown, place, "%s, which has a variable", named)
	case !mounted:
		f.notMounted(p, flag, named, inPod)
	case m.onNode == "":
		f.Unverifiedf(finding.FileUnseen, place, "%s, in the volume %s, which is not a path of the node", named, m.name)
	case rest == "" && strings.HasPrefix(m.pathType, "Directory"):
		f.Errorf(finding.FileNotMounted, place, "%s, which the volume %s mounts as a folder", named, m.name).
			Fixf("give the volume the type File")
	case rest != "" && strings.HasPrefix(m.pathType, "File"):
		f.Errorf(finding.FileNotMounted, place, "%s, but the volume %s mounts %s as a file", named, m.name, m.inPod).
			Fixf("give the volume the type Directory")
	default:
		return path.Join(m.onNode, rest)
	}
	return ""
}

func (f *follower) notMounted(p Program, flag Flag, named, inPod string) {
	place, doubt := f.node.Place(p.Name, flag), p.Doubt
	if doubt == "" && p.field != "" && strings.HasPrefix(inPod, "/etc/pki/") {
		doubt = "only older releases of kubeadm mount all of /etc/pki"
	}
	if doubt != "" {
		f.Unverifiedf(finding.FileNotMounted, place, "%s, which no known volume of its Pod covers; %s", named, doubt)
		return
	}
	found := f.Errorf(finding.FileNotMounted, place, "%s, which its Pod cannot see: no volume covers that path", named)
	switch {
	case p.field == "":
		found.Fixf("correct the path, or add a hostPath volume and a volumeMount for it to the manifest")
	case p.Name == Etcd:
		found.Fixf("keep the file under the PKI folder's etcd/, which kubeadm mounts for etcd")
	default:
		found.Fixf("correct the path, or add to %s.extraVolumes: {name: %s, hostPath: %s, mountPath: %[3]s}",
			p.field, flag.Name, inPod)
	}
}
