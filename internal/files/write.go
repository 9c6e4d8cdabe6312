package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Create writes a new file that only its owner can read, whole or not at all.
// It fails with fs.ErrExist rather than overwrite.
func Create(path string, data []byte) error {
	// Unlike a rename, a link never replaces its target.
	return install(path, data, func(*os.File) error { return nil }, os.Link)
}

// Replace swaps the contents of the file at path, or of the file that it links to,
// keeping its mode, owner and access control list.
func Replace(path string, data []byte) error {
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
	return install(target, data, keepAccess, os.Rename)
}

func install(path string, data []byte, setAccess func(*os.File) error, publish func(from, to string) error) error {
	dir := filepath.Dir(path)
	temp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".tmp-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, setAccess(temp), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := publish(temp.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}
