package files

import (
	"os"
	"path/filepath"
	"time"
)

// Changed returns the last time at which path may have come to hold other bytes. The
// modification time alone is not that: cp -p, rsync, tar and mv keep an older one, a
// link can be pointed at an older file, and a folder can be moved into place.
func Changed(path string) (latest time.Time, _ error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return latest, err
	}
	for _, inode := range append(linksTo(path), target) {
		modified, changed, err := inodeTimes(inode)
		if err != nil {
			return latest, err
		}
		latest = later(latest, later(modified, changed))
	}
	// A new file in a folder sets both of its times, and a move only the one.
	for dir := filepath.Dir(target); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if modified, changed, err := inodeTimes(dir); err == nil && changed.After(modified) {
			latest = later(latest, changed)
		}
	}
	return latest, nil
}

// linksTo returns the links on the way to a file that exists, also those that other links lead through.
func linksTo(path string) (links []string) {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		next, err := os.Readlink(path)
		if err != nil {
			continue
		}
		if !filepath.IsAbs(next) {
			dir, _ := filepath.EvalSymlinks(filepath.Dir(path)) // The link was just read through it.
			next = filepath.Join(dir, next)
		}
		links = append(append(links, path), linksTo(next)...)
	}
	return links
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
