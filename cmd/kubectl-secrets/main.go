// Command kubectl-secrets is the kubectl plugin "kubectl secrets".
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd"
)

// interruptible ends with the first signal, which lets the command clean up. A second one ends it at once.
func interruptible() context.Context {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// nohup ignores it.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	signalled, stop := signal.NotifyContext(context.Background(), signals...)
	ctx, cancel := context.WithCancelCause(context.Background())
	context.AfterFunc(signalled, func() {
		// The terminal, or a pipe's reader such as tee, may have gone too. That must not end the clean-up.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
		stop()
		cancel(context.Cause(signalled))
	})
	return ctx
}

func main() {
	ctx := interruptible()
	os.Exit(cmd.Run(ctx, os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
