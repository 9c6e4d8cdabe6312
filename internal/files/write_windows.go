package files

import (
	"io/fs"
	"os"
)

// On Windows a new file takes its access rules from its folder, and a folder cannot be synced.

func copyOwner(*os.File, fs.FileInfo) error { return nil }

func syncDir(string) error { return nil }
