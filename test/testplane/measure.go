package testplane

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

// Usage is what one run of a program took.
type Usage struct {
	Elapsed time.Duration
	CPU     time.Duration
	// PeakMiB is the highest resident memory, file-backed pages included. It is 0 off Linux.
	PeakMiB float64
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// Measure runs command for a benchmark. It samples the child's own high-water mark,
// because the peak that wait(2) reports starts from the size of the parent.
func Measure(command *exec.Cmd) (Usage, error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	started := time.Now()
	if err := command.Start(); err != nil {
		return Usage{}, err
	}
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	var usage Usage
	for {
		select {
		case err := <-ended:
			usage.Elapsed = time.Since(started)
			usage.CPU = command.ProcessState.UserTime() + command.ProcessState.SystemTime()
			if err != nil {
				return usage, fmt.Errorf("%s: %w\n%s", command, err, &stderr)
			}
			return usage, nil
		case <-time.After(20 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", command.Process.Pid))
			if match := highWaterMark.FindSubmatch(status); match != nil {
				kib, _ := strconv.ParseFloat(string(match[1]), 64)
				usage.PeakMiB = kib / 1024
			}
		}
	}
}
