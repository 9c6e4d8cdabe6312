package files

import (
	"io/fs"
	"os"
	"time"
)

// On Windows a new file takes its access rules from its folder, and a folder cannot be synced.

func copyOwner(*os.File, fs.FileInfo) error { return nil }

func syncDir(string) error { return nil }

func inodeTimes(path string) (modified, changed time.Time, _ error) {
	info, err := os.Lstat(path)
	if err != nil {
		return modified, changed, err
	}
	return info.ModTime(), info.ModTime(), nil
}
