package testplane

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"
)

const pollInterval = 100 * time.Millisecond

// Process is a server that logs to a file and, on Linux, dies with its parent.
type Process struct {
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

// StartProcess starts command with its output appended to the file log.
func StartProcess(command *exec.Cmd, log string) (*Process, error) {
	file, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	command.Stdout, command.Stderr = file, file
	dieWithParent(command)
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &Process{command: command, log: log, exited: make(chan struct{})}
	go func() {
		_ = command.Wait() // Servers end by being killed.
		close(p.exited)
	}()
	return p, nil
}

// WaitUntil polls ready until it returns nil. It gives up, quoting the log, when the
// process exits or the timeout passes.
func (p *Process) WaitUntil(ctx context.Context, timeout time.Duration, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s exited:\n%s", p.command.Path, p.LogTail())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w\n%s", p.command.Path, err, p.LogTail())
		case <-time.After(pollInterval):
		}
	}
}

// LogTail returns the end of the log.
func (p *Process) LogTail() string {
	log, _ := os.ReadFile(p.log)
	return string(log[max(0, len(log)-3000):])
}

// Kill ends the process at once. It is harmless on a nil or an ended one.
func (p *Process) Kill() { p.end(os.Kill) }

// Shutdown lets the process finish its requests, and waits for it to end.
func (p *Process) Shutdown() { p.end(os.Interrupt) }

func (p *Process) end(signal os.Signal) {
	if p != nil {
		_ = p.command.Process.Signal(signal) // It fails only if the process has ended.
		<-p.exited
	}
}

// reservations are UDP sockets that stay open, so that no other test draws a number whose server is restarting.
var reservations sync.Map

// FreePort returns an unused loopback port. It lies below the range that the kernel
// gives to outgoing connections, so none takes it while its server restarts.
func FreePort(ctx context.Context) (port int, err error) {
	for range 100 {
		port = 10000 + rand.IntN(22000)
		err = reserve(ctx, "127.0.0.1:"+strconv.Itoa(port))
		if err == nil {
			break
		}
	}
	return port, err
}

func reserve(ctx context.Context, address string) error {
	reservation, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	reservations.Store(address, reservation)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}
