package files

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func create(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	if err := Create(path, []byte("first")); err != nil {
		t.Fatal(err)
	}
	return path
}

func approveAll([]byte) error { return nil }

func TestReplaceKeepsModeAndOwner(t *testing.T) {
	path, owner := create(t), os.Geteuid()
	if owner == 0 {
		owner = 1234
	}
	if err := errors.Join(os.Chown(path, owner, -1), os.Chmod(path, 0o440),
		Replace(path, []byte("second"), approveAll)); err != nil {
		t.Fatal(err)
	}
	info, _ := os.Stat(path)
	if data, _ := Read(path); string(data) != "second" || info.Mode() != 0o440 ||
		int(info.Sys().(*syscall.Stat_t).Uid) != owner {
		t.Errorf("the file holds %q, with %+v", data, info)
	}
}

func TestAWriterStalledAfterItsApprovalLoses(t *testing.T) {
	path := create(t)
	err := Replace(path, []byte("stalled"),
		func([]byte) error { return Replace(path, []byte("overtaking"), approveAll) })
	if data, _ := Read(path); err == nil || string(data) != "overtaking" {
		t.Errorf("the file holds %q, and the stalled writer got %v", data, err)
	}
}

func TestReadRefusesAHugeFile(t *testing.T) {
	path := create(t)
	if err := os.Truncate(path, MaxSize+1); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{path, "/dev/zero"} {
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), "64 MiB") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
