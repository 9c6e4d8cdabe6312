//go:build !linux

package files

import "os"

func copyAttributes(*os.File, string) error { return nil }
