package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Create writes a new file that only its owner can read, whole or not at all.
// It fails with fs.ErrExist rather than overwrite.
func Create(path string, data []byte) error { return CreateWith(path, writing(data)) }

// CreateWith is Create for contents that write streams. If write fails, no file is left.
func CreateWith(path string, write func(io.Writer) error) error {
	// Unlike a rename, a link never replaces its target.
	return install(path, write, func(*os.File) error { return nil }, os.Link)
}

// Replace swaps the contents of the file at path, or of the file that it links to,
// keeping its mode, owner and access control list. approve sees the current contents
// last of all, and can stop the swap.
//
// Replace first removes the temporary files of earlier calls. That cleans up after a
// killed process, and makes a suspended one fail rather than act on a stale approval.
func Replace(path string, data []byte, approve func(current []byte) error) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	keepAccess := func(f *os.File) error {
		if err := copyOwner(f, info); err != nil {
			return err
		}
		if err := copyAttributes(f, target); err != nil {
			return err
		}
		return f.Chmod(info.Mode() & (fs.ModePerm | fs.ModeSetgid | fs.ModeSetuid))
	}
	if err := removeTemporaries(target); err != nil {
		return err
	}
	return install(target, writing(data), keepAccess, func(from, to string) error {
		current, err := Read(to)
		if err != nil {
			return err
		}
		if err := approve(current); err != nil {
			return err
		}
		return os.Rename(from, to)
	})
}

func temporaryPrefix(path string) string { return "." + filepath.Base(path) + ".tmp-" }

func removeTemporaries(path string) error {
	entries, err := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), temporaryPrefix(path)) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(filepath.Dir(path), entry.Name())))
		}
	}
	return err
}

func writing(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

func install(
	path string, write func(io.Writer) error, setAccess func(*os.File) error, publish func(from, to string) error,
) error {
	dir := filepath.Dir(path)
	temp, err := os.CreateTemp(dir, temporaryPrefix(path)+"*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := errors.Join(write(temp), setAccess(temp), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := publish(temp.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}
