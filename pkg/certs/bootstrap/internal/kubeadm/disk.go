package kubeadm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

// disk has a node's files. Paths have forward slashes.
type disk interface {
	// read fails with fs.ErrNotExist for a file that is absent.
	read(file string) (stored, error)
	// list returns the files in a folder and its subfolders, relative to it.
	list(dir string) ([]string, error)
}

// stored is a file that exists.
type stored struct {
	data []byte
	mode fs.FileMode
	// redacted is set if data has only the file's public parts.
	redacted bool
	// unseen, if set, says why there is no data.
	unseen string
}

// localDisk is this machine's.
type localDisk struct {
	// top is the folder of a copy, and locate finds in it what an absolute link names. Both are unset on the node
	// itself.
	top    string
	locate func(onNode string) string
}

const mostLinks = 16

// resolve keeps a copy's absolute links from leading to this machine's own files. It returns the last one it met.
func (d localDisk) resolve(file string) (resolved, link string) {
	for range mostLinks {
		below, err := filepath.Rel(d.top, file)
		if d.top == "" || err != nil {
			break
		}
		at, parts, next := d.top, strings.Split(filepath.ToSlash(below), "/"), ""
		for i, part := range parts {
			at = path.Join(at, part)
			target, err := os.Readlink(at)
			if err != nil {
				continue
			}
			next = path.Join(path.Dir(at), target, path.Join(parts[i+1:]...))
			if path.IsAbs(target) {
				link = path.Join(target, path.Join(parts[i+1:]...))
				next = link
				if !strings.HasPrefix(link, d.top+"/") {
					next = d.locate(link)
				}
			}
			break
		}
		if next == "" {
			break
		}
		file = next
	}
	return file, link
}

func (d localDisk) read(file string) (stored, error) {
	if absolute, err := filepath.Abs(file); err == nil && d.top != "" {
		file = filepath.ToSlash(absolute)
	}
	file, link := d.resolve(file)
	info, err := os.Stat(file)
	if _, folderErr := os.Stat(path.Dir(file)); link != "" && errors.Is(folderErr, fs.ErrNotExist) {
		return stored{unseen: "it is a link to " + link + ", which is not in this copy"}, nil
	}
	if err != nil {
		return stored{}, err
	}
	if !info.Mode().IsRegular() {
		return stored{}, fmt.Errorf("%s %w", file, errNotAFile)
	}
	found := stored{mode: info.Mode()}
	if runtime.GOOS == "windows" {
		found.mode = 0 // It says nothing there.
	}
	found.data, err = files.Read(file)
	return found, err
}

var errNotAFile = errors.New("is not a file")

func (localDisk) list(dir string) (names []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	})
	return names, err
}
