package kops

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

const (
	clusterCA      = "kubernetes-ca"
	serviceAccount = "service-account"
)

// oldNames are the keysets that kOps falls back on, from before 1.22.
var oldNames = map[string]string{"ca": clusterCA, "master": serviceAccount}

// store is a local copy of one cluster's folder in the state store.
type store struct {
	dir    string
	config manifest.Value
	// keysets are by their current names.
	keysets map[string]*keyset
	// lacking are the folders of keysets in use that have no keyset.yaml; leftovers are those not in use.
	lacking, leftovers []string
	nodeup             []nodeupConfig
	// updated is set once kops update has run, and so made the keys.
	updated bool
	// named are the keysets that nodeup names.
	named map[string]bool
	// unreadable has the files, other than keysets, that are empty or not YAML.
	unreadable map[string]error
}

func (s *store) name() string { return s.config.Text("metadata", "name") }

func (s *store) place(elements ...string) finding.Place {
	return finding.InFile(filepath.Join(s.dir, filepath.Join(elements...)))
}

func (s *store) has(name string) bool {
	_, err := os.Stat(s.place(name).File)
	return err == nil
}

// defaultKeysets are those that kops update makes for the spec, and that nodes load without being told to.
func (s *store) defaultKeysets() (names []string) {
	for _, etcd := range s.config.Items("spec", "etcdClusters") {
		names = append(names, "etcd-manager-ca-"+etcd.Text("name"), "etcd-peers-ca-"+etcd.Text("name"))
	}
	if names == nil {
		return nil // Without etcd clusters it is not a spec that kOps has completed.
	}
	return append(names, serviceAccount, "apiserver-aggregator-ca", "etcd-clients-ca")
}

// read returns nil for a file that is absent.
func (s *store) read(elements ...string) (*manifest.File, error) {
	path := s.place(elements...).File
	data, err := files.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return &manifest.File{Name: path, Data: data}, err
}

func (s *store) document(elements ...string) (manifest.Value, error) {
	file, err := s.read(elements...)
	if file == nil || err != nil {
		return manifest.Value{}, err
	}
	documents, err := manifest.Documents(*file)
	if err == nil && len(documents) == 0 {
		err = problem.Failf("%s is empty", file.Name)
	}
	if err != nil {
		s.unreadable[file.Name] = err
	}
	return cmp.Or(documents...), nil
}

// list returns nothing for a folder that is absent.
func (s *store) list(elements ...string) ([]os.DirEntry, error) {
	entries, err := os.ReadDir(s.place(elements...).File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func readStore(dir string) (s *store, err error) {
	dir = strings.TrimPrefix(dir, "file://")
	if strings.Contains(dir, "://") {
		return nil, problem.Failf("%s is not a local folder, and only a copy of the store is read", dir).
			With(copyAdvice(dir, "kops-store")).
			Hintf("then pass --kops-state kops-store, and remove the copy afterwards: it holds keys")
	}
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	s = &store{dir: dir, keysets: map[string]*keyset{}, named: map[string]bool{}, unreadable: map[string]error{}}
	s.config, err = s.document("config")
	if err != nil {
		return nil, err
	}
	if s.config.Get("apiVersion").Exists() && !s.config.Get("spec").Exists() {
		s.unreadable[s.place("config").File] = problem.Failf("it has no spec, so it is cut short")
	}
	s.updated = slices.ContainsFunc([]string{"cluster-completed.spec", "kops-version.txt", "igconfig", "addons"}, s.has)
	entries, err := s.list("pki", "private")
	if err != nil {
		return nil, err
	}
	if err := s.readNodeupConfigs(); err != nil {
		return nil, err
	}
	if !s.config.Exists() && len(entries)+len(s.nodeup)+len(s.unreadable) == 0 {
		return nil, problem.Failf("%s has neither a config file nor pki/private", dir).
			Hintf("name one cluster's folder in the copy, such as %s", filepath.Join(dir, "CLUSTER"))
	}
	// Each old name sorts before its new one, which therefore wins.
	for _, entry := range entries {
		name := cmp.Or(oldNames[entry.Name()], entry.Name())
		if !entry.IsDir() {
			continue
		}
		// Old stores also hold leaf keysets, which nothing reads any more.
		if name != serviceAccount && !isCA(name) && !s.named[name] {
			s.leftovers = append(s.leftovers, name)
			continue
		}
		keys, err := s.readKeyset(entry.Name())
		switch {
		case err != nil:
			return nil, err
		case keys == nil:
			s.lacking = append(s.lacking, name)
			continue
		case s.keysets[name] != nil:
			s.leftovers = append(s.leftovers, s.keysets[name].name)
		}
		s.keysets[name] = keys
	}
	return s, nil
}

func isCA(keyset string) bool { return strings.Contains(keyset+"-", "-ca-") }

// onlyUnreadable returns the files' errors if they leave nothing to check.
func (s *store) onlyUnreadable() error {
	errs := slices.Collect(maps.Values(s.unreadable))
	for _, k := range s.keysets {
		if k.unreadable == nil {
			return nil
		}
		errs = append(errs, k.unreadable)
	}
	return cmp.Or(errs...)
}

// relocated reports whether a spec field moves a folder out of the cluster's own.
func (s *store) relocated(field, folder string) bool {
	location := s.config.Text("spec", field)
	return location != "" && location != strings.TrimSuffix(s.config.Text("spec", "configBase"), "/")+"/"+folder
}

const fixRestore = "restore the keyset from an earlier version in the bucket"

// kops returns a command for this store's cluster, whichever one the environment names.
func (s *store) kops(args ...string) problem.Command {
	words := append([]string{"kops"}, args...)
	if s.name() != "" {
		words = append(words, "--name", s.name())
	}
	if state, ok := strings.CutSuffix(strings.TrimSuffix(s.config.Text("spec", "configBase"), "/"), "/"+s.name()); ok {
		words = append(words, "--state", state)
	}
	return problem.Shell(words...)
}

func (s *store) rollOut() problem.Command {
	return s.kops("update", "cluster", "--yes").And(s.kops("rolling-update", "cluster", "--yes"))
}

func (k *keyset) command(verb, id string) problem.Command {
	return k.store.kops(verb, "keypair", cmp.Or(oldNames[k.name], k.name), id)
}

// copyAdvice says how to copy a folder of a bucket, which holds keys, to where only the user can read it.
func copyAdvice(location, dir string) problem.Advice {
	var words []string
	switch scheme, _, _ := strings.Cut(location, "://"); scheme {
	case "s3":
		words = []string{"aws", "s3", "sync"}
	case "gs":
		words = []string{"gcloud", "storage", "rsync", "--recursive"}
	default:
		return problem.Sayf("copy %s to %s with your storage provider's tool", location, dir)
	}
	makeDir := problem.Shell("mkdir", "-p", "-m", "700", dir)
	return problem.Advise("copy the folder", makeDir.And(problem.Shell(append(words, location, dir)...)))
}
