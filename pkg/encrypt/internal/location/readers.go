package location

import (
	"context"
	_ "embed"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"time"
)

var (
	//go:embed readers.sh
	readersScript string

	readerMarker = regexp.MustCompile(`\nkubectl-secrets-reader (\d+) (\d+) (\d+)\n`)
)

// Reader is a process on a copy's host whose --encryption-provider-config is that copy. An API server's
// metrics give the same start, which ties it to its file.
type Reader struct {
	PID     string
	Started time.Time
}

func parseReaders(output []byte) (readers []Reader) {
	for _, match := range readerMarker.FindAllSubmatch(output, -1) {
		boot, _ := strconv.ParseInt(string(match[2]), 10, 64) // The pattern matched digits.
		ticks, _ := strconv.ParseInt(string(match[3]), 10, 64)
		readers = append(readers, Reader{PID: string(match[1]), Started: time.UnixMilli(boot*1000 + ticks*10)})
	}
	return readers
}

// localReaders finds none where there is no shell, and a copy without readers only counts for less.
func localReaders(ctx context.Context, path string) []Reader {
	if runtime.GOOS != "linux" {
		return nil
	}
	output, _ := exec.CommandContext(ctx, "sh", "-c", readersScript, "sh", path).Output()
	return parseReaders(output)
}

// Traits are what a kind of location means for its copy.
type Traits struct {
	// Shared is one copy that all API servers mount.
	Shared bool
	// OnNode is reached through a Pod.
	OnNode bool
	// Vault is no server's file, but the source from which theirs are handed out. It may lay the text out anew.
	Vault bool
}

// TraitsOf returns a location's traits.
func TraitsOf(l Location) (t Traits) {
	switch l := l.(type) {
	case secret:
		t.Shared = true
	case command:
		t.Vault = true
	case remote:
		_, t.OnNode = l.shell.(nodeShell)
	}
	return t
}
