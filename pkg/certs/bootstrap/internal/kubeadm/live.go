package kubeadm

import (
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

//go:embed public.sh
var publicScript string

// Shell runs a script on a node, with one of its folders in sight. It fails with fs.ErrNotExist if the node lacks that.
type Shell func(ctx context.Context, node, dir, script string, args ...string) ([]byte, error)

// CheckLive reports on running nodes, whose private keys stay where they are. It returns those that it could read.
func CheckLive(
	ctx context.Context, checker keycheck.Checker, shell Shell, names []string, clusterConfig manifest.File,
) (checked []string, err error) {
	c, err := readConfig(clusterConfig)
	if err != nil {
		return nil, err
	}
	c.file, c.configMap = "", clusterConfig.Name
	folders, failures := make([]*folder, len(names)), make([]error, len(names))
	var group errgroup.Group
	for i, name := range names {
		group.Go(func() error {
			run := func(dir string, paths ...string) ([]byte, error) {
				return shell(ctx, name, dir, publicScript, append([]string{keycheck.WithheldKey}, paths...)...)
			}
			folders[i], failures[i] = readLiveFolder(name, &remoteDisk{run: run, pki: c.certificatesDir()})
			return nil
		})
	}
	_ = group.Wait() // The other nodes are still checked when one fails.
	if !slices.Contains(failures, nil) {
		return nil, errors.Join(failures...)
	}
	var nodes []*node
	for i, name := range names {
		if failures[i] != nil {
			checker.Unreadable("Node "+name, failures[i]).File = ""
			continue
		}
		n := newNode(checker, folders[i])
		n.config = c
		nodes, checked = append(nodes, n), append(checked, "Node "+name)
	}
	checker.Infof(finding.KeysNotRead, finding.Place{Object: "Nodes"},
		"private keys and the encryption config stay on the nodes, so of those only the presence and the mode were "+
			"checked; the kubelet's config was not read").
		Fixf("to check these too, run this on each node with --pki-dir %s", c.certificatesDir())
	return checked, errors.Join(checkNodes(checker, nodes), ctx.Err())
}

func readLiveFolder(name string, d *remoteDisk) (*folder, error) {
	d.files = map[string]remoteFile{}
	first := []string{d.pki + "/", nodeConfDir + "/manifests/", kubeletPKI + "/"}
	for _, conf := range kubeconfigs {
		first = append(first, path.Join(nodeConfDir, shown(conf)))
	}
	if err := d.fetch(first...); err != nil {
		return nil, fmt.Errorf("node %s: %w", name, err)
	}
	f := &folder{disk: d, host: name, dir: d.pki, absolute: d.pki, certificatesDir: d.pki, confDir: nodeConfDir,
		root: "/", own: true}
	return f, f.readAll()
}

// remoteDisk is a node's, as public.sh shows it.
type remoteDisk struct {
	run func(dir string, paths ...string) ([]byte, error)
	pki string
	// absent are the folders that the node lacks.
	absent []string
	files  map[string]remoteFile
}

type remoteFile struct {
	stored
	err error
}

// mountFor keeps the Pods few. It never returns all of the kubelet's folder, which has every Pod's volumes.
func (d *remoteDisk) mountFor(file string) string {
	for _, dir := range []string{nodeConfDir, d.pki, kubeletPKI} {
		if strings.HasPrefix(file, dir+"/") {
			return dir
		}
	}
	return path.Dir(file)
}

// fetch takes files, and folders with a slash at the end.
func (d *remoteDisk) fetch(paths ...string) error {
	byMount := map[string][]string{}
	for _, file := range paths {
		byMount[d.mountFor(file)] = append(byMount[d.mountFor(file)], file)
	}
	for _, dir := range slices.Sorted(maps.Keys(byMount)) {
		if dir == "/" || dir == kubeletDir {
			return fmt.Errorf("%s is not mounted into a Pod", dir)
		}
		out, err := d.run(dir, byMount[dir]...)
		if errors.Is(err, fs.ErrNotExist) {
			d.absent = append(d.absent, dir+"/")
			continue
		}
		if err != nil {
			return err
		}
		for line := range strings.Lines(string(out)) {
			if err := d.add(strings.Split(strings.TrimSuffix(line, "\n"), " ")); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *remoteDisk) add(fields []string) error {
	unexpected := errors.New("the node's shell gave an unexpected answer")
	if len(fields) != 4 {
		return unexpected
	}
	mode, modeErr := strconv.ParseUint(fields[1], 8, 32)
	name, nameErr := base64.StdEncoding.DecodeString(fields[2])
	data, dataErr := base64.StdEncoding.DecodeString(fields[3])
	if errors.Join(modeErr, nameErr, dataErr) != nil {
		return unexpected
	}
	file := remoteFile{stored: stored{data: data, mode: fs.FileMode(mode), redacted: fields[0] != "whole"}}
	switch fields[0] {
	case "absent":
		file.err = fs.ErrNotExist
	case "other":
		file.err = fmt.Errorf("%s %w", name, errNotAFile)
	case "link":
		file.unseen = "it is a link to another folder"
	case "withheld":
		file.unseen = "it is not in the form that kubeadm writes, so its secrets cannot be told from the rest"
	case "opaque":
		file.data = []byte("This file is not empty, and has no whole PEM block that Kubernetes would read")
	}
	d.files[string(name)] = file
	return nil
}

func (d *remoteDisk) read(file string) (stored, error) {
	_, known := d.files[file]
	if !known && !slices.ContainsFunc(d.absent, func(dir string) bool { return strings.HasPrefix(file, dir) }) {
		if err := d.fetch(file); err != nil {
			return stored{}, err
		}
	}
	if found, known := d.files[file]; known {
		return found.stored, found.err
	}
	return stored{}, fs.ErrNotExist
}

// list knows only the folders that were fetched whole.
func (d *remoteDisk) list(dir string) (names []string, _ error) {
	for _, file := range slices.Sorted(maps.Keys(d.files)) {
		if name, below := strings.CutPrefix(file, dir+"/"); below && d.files[file].err == nil {
			names = append(names, name)
		}
	}
	return names, nil
}
