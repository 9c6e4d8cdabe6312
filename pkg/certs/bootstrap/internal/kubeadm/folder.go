package kubeadm

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
)

const (
	nodeConfDir = "/etc/kubernetes"
	kubeletDir  = "/var/lib/kubelet"
	kubeletPKI  = kubeletDir + "/pki"
)

// materialExtensions mark a file in the PKI folder as key material. YAML there is mostly an EncryptionConfiguration.
var materialExtensions = []string{".crt", ".cert", ".key", ".pem", ".pub", ".conf", ".yaml", ".yml"}

// folder is a node's PKI folder, or a copy of it.
type folder struct {
	disk disk
	// host is the node's name, if it is read through a Pod.
	host string
	// dir is the folder as the user named it, and confDir the one with the kubeconfigs.
	dir, absolute, confDir string
	// root is where the node's / is, if dir is laid out as on a node.
	root string
	// own is set if these are the node's files, and not a copy.
	own bool
	// certificatesDir is the folder's path on the node.
	certificatesDir string
	// items are kubeadm's own files that exist, by their names relative to dir.
	items map[string]*keycheck.Item
	// names has those names by their paths, also for the files that are absent.
	names map[string]string
	// stored has every file that was read, and checked those that were handed to a check. Both are by path.
	stored  map[string]stored
	checked map[string]bool
}

// readFolder reads a folder of this machine. certificatesDir is what a config says it is on the node.
func readFolder(dir, certificatesDir string) (*folder, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("cannot open the PKI folder: %w", err)
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	dir, absolute = filepath.ToSlash(dir), filepath.ToSlash(absolute)
	f := &folder{dir: dir, absolute: absolute, confDir: path.Join(dir, ".."), certificatesDir: certificatesDir}
	local := localDisk{top: path.Dir(absolute), locate: func(onNode string) string {
		found, _ := filepath.Abs(f.locate(onNode))
		return filepath.ToSlash(found)
	}}
	if root, ok := strings.CutSuffix(path.Dir(absolute), nodeConfDir); ok {
		f.root, f.own, local.top = root+"/", root == "", root
	} else if root, ok := strings.CutSuffix(absolute, certificatesDir); ok {
		f.root, local.top = root+"/", root
		if _, err := os.Stat(path.Join(root, nodeConfDir)); err == nil && root != "" {
			f.confDir = path.Join(root, nodeConfDir)
		}
	}
	f.disk = local
	if err := f.readAll(); err != nil {
		return nil, err
	}
	if !f.hasAny(pkiFiles...) {
		meant := DefaultDir
		if _, err := os.Stat(f.path("pki")); err == nil {
			meant = f.path("pki")
		}
		return nil, problem.Failf("%s holds none of kubeadm's certificates or keys", dir).
			Hintf("name the folder that has ca.crt, such as %s", meant)
	}
	return f, nil
}

// readAll fails on a file that it may not read: that is not a missing one.
func (f *folder) readAll() error {
	f.items, f.names = map[string]*keycheck.Item{}, map[string]string{}
	f.stored, f.checked = map[string]stored{}, map[string]bool{}
	for _, name := range slices.Concat(pkiFiles, kubeconfigs, staticPodFiles()) {
		f.names[f.path(name)] = name
		item, err := f.load(f.path(name), shown(name))
		if err == nil {
			f.items[name] = item
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f *folder) load(file, name string) (*keycheck.Item, error) {
	found, err := f.disk.read(file)
	if err != nil {
		return nil, err
	}
	f.stored[file] = found
	return &keycheck.Item{
		Place: f.placeOf(file), Name: name, Data: found.data, Redacted: found.redacted, Unseen: found.unseen != "",
	}, nil
}

func shown(name string) string { return strings.TrimPrefix(name, "../") }

func (f *folder) path(name string) string {
	if rest, beside := strings.CutPrefix(name, "../"); beside {
		return path.Join(f.confDir, rest)
	}
	return path.Join(f.dir, name)
}

func (f *folder) place(name string) finding.Place { return f.placeOf(f.path(name)) }

func (f *folder) placeOf(file string) finding.Place {
	if f.host != "" {
		return finding.Place{Object: f.host + ":" + file}
	}
	return finding.InFile(file)
}

func (f *folder) String() string { return f.placeOf(f.dir).Object }

func (f *folder) hasAny(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return f.items[name] != nil })
}

// take returns a file, or nil, for a check.
func (f *folder) take(name string) *keycheck.Item {
	f.checked[f.path(name)] = true
	return f.items[name]
}

// locate finds a file that the node knows by an absolute path, or by one relative to its kubeconfigs.
// For a copy, it never returns this machine's file of that path.
func (f *folder) locate(onNode string) string {
	onNode = path.Clean(onNode)
	if rest, ok := strings.CutPrefix(onNode, f.certificatesDir+"/"); ok {
		return f.path(rest)
	}
	rest, inConfDir := strings.CutPrefix(onNode, nodeConfDir+"/")
	if inConfDir || !path.IsAbs(onNode) || f.root == "" {
		return path.Join(f.confDir, rest)
	}
	return path.Join(f.root, onNode)
}

// wouldHave reports whether the file would be here if the node had it. A copy may leave out whole folders.
func (f *folder) wouldHave(file string) bool {
	if f.own {
		return true
	}
	if path.Dir(file) == f.confDir {
		return f.hasAny(slices.Concat(kubeconfigs, staticPodFiles())...)
	}
	_, err := os.Stat(path.Dir(file))
	return err == nil
}

// open reads a file that another one names, or reports once why it cannot.
func (n *node) open(from finding.Place, namedBy, onNode string) *keycheck.Item {
	file := n.locate(onNode)
	if item, tried := n.opened[file]; tried {
		return item
	}
	item, err := n.load(file, path.Base(onNode))
	n.opened[file], n.checked[file] = item, true
	switch {
	case errors.Is(err, errNotAFile):
		n.Errorf(finding.FileMissing, from, "%s names %s, which is not a file", namedBy, onNode).
			Fixf("put the file there; a volume of type DirectoryOrCreate makes a folder of a path that is absent")
	case errors.Is(err, fs.ErrNotExist) && n.wouldHave(file):
		n.Errorf(finding.FileMissing, from, "%s names %s, which is missing", namedBy, onNode).
			Fixf("restore that file from another control-plane node or a backup, before the program next starts")
	case errors.Is(err, fs.ErrNotExist):
		n.Unverifiedf(finding.FileUnseen, from, "%s names %s, which is not in this copy", namedBy, onNode).
			Fixf("run this on the node, or on a copy that keeps the node's paths, such as COPY%s and COPY%s",
				DefaultDir, onNode)
	case err != nil:
		n.Unverifiedf(finding.FileUnseen, from, "%s names %s, which cannot be read: %v", namedBy, onNode, err).
			Fixf("run this as root on the node")
	}
	return item
}

// missing reports one of kubeadm's own files. The message goes on from the file's name.
func (n *node) missing(name, format string, args ...any) *finding.Finding {
	return n.Faultf(finding.FileMissing, &keycheck.Item{Place: n.place(name), Name: shown(name)}, format, args...)
}

// checkFiles reports keys that others can read, and material that no check has looked at.
func (n *node) checkFiles() error {
	var exposed []string
	exposure := finding.Info // Copying often loosens a mode, which says nothing of the node.
	for _, file := range slices.Sorted(maps.Keys(n.stored)) {
		found := n.stored[file]
		if found.unseen != "" {
			n.Unverifiedf(finding.FileUnseen, n.placeOf(file), "it was not checked: %s", found.unseen).
				Fixf("run this on the node, with --pki-dir")
		}
		isSecret := n.encryptionConfigs[file] ||
			n.names[file] != "" && slices.Contains([]string{".key", ".conf"}, path.Ext(file)) ||
			strings.Contains(string(found.data), "PRIVATE KEY-----")
		if isSecret && found.mode&0o006 != 0 {
			exposed = append(exposed, file)
			if n.own || found.mode&0o002 != 0 {
				exposure = finding.Warning
			}
		}
	}
	if len(exposed) > 0 {
		n.Addf(exposure, finding.KeyExposed, n.place("."), "every user can open files that hold private keys").
			Fix = n.onTheNode(problem.Shell(append([]string{"chmod", "600", "--"}, exposed...)...))
	}
	names, err := n.disk.list(n.dir)
	unchecked := slices.DeleteFunc(names, func(name string) bool {
		return n.checked[n.path(name)] || !slices.Contains(materialExtensions, path.Ext(name))
	})
	if len(unchecked) > 0 {
		n.Uncheckedf(n.place("."), "no program is known to read these files, so they were not checked: %s",
			strings.Join(unchecked, ", "))
	}
	return err
}
