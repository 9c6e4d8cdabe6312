//go:build unix

package files

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

func copyOwner(f *os.File, from fs.FileInfo) error {
	stat, ok := from.Sys().(*syscall.Stat_t)
	if !ok {
		return errors.New("the file's owner is unknown")
	}
	return f.Chown(int(stat.Uid), int(stat.Gid))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
