//go:build unix

package files

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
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

// inodeTimes are mtime and ctime, of a link itself.
func inodeTimes(path string) (modified, changed time.Time, _ error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return modified, changed, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	return time.Unix(stat.Mtim.Unix()), time.Unix(stat.Ctim.Unix()), nil
}
