package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Changed returns the last time at which path may have come to hold other bytes. The
// modification time alone is not that: cp -p, rsync, tar and mv keep an older one, and a
// link can be pointed at an older file.
func Changed(path string) (time.Time, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return time.Time{}, err
	}
	latest, err := inodeChanged(target)
	for ; err == nil && path != filepath.Dir(path); path = filepath.Dir(path) {
		var info fs.FileInfo
		if info, err = os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			var linked time.Time
			linked, err = inodeChanged(path)
			latest = later(latest, linked)
		}
	}
	return latest, err
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
