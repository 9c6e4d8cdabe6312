// Command rotation measures the rewrite against other ways of doing it, on one control
// plane. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

type bench struct {
	binary                 string
	secrets, large, rounds int
	parts                  string

	plane *testplane.Plane
	// keys are the config's, the write key first.
	keys []string
}

const allParts = "loopback,distant,others,costs"

func main() {
	b := &bench{keys: []string{"key0"}}
	flag.StringVar(&b.binary, "binary", "bin/kubectl-secrets", "the plugin")
	flag.IntVar(&b.secrets, "secrets", 5_000, "Secrets for the comparison")
	flag.IntVar(&b.large, "large", 100_000, "Secrets for the second reading of memory")
	flag.IntVar(&b.rounds, "rounds", 3, "pairs of runs of the plugin and the bare loop")
	flag.StringVar(&b.parts, "parts", allParts,
		"what to run; without others, only the plugin and the bare loop are compared")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	run := b.run
	if loop := loops[flag.Arg(0)]; loop != nil {
		run = func(ctx context.Context) error { return loop(ctx, flag.Arg(1), flag.Arg(2)) }
	}
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) (err error) {
	for part := range strings.SplitSeq(b.parts, ",") {
		if !slices.Contains(strings.Split(allParts, ","), part) {
			return fmt.Errorf("-parts has %q, which is not among %s", part, allParts)
		}
	}
	options := testplane.Options{
		EncryptionConfig: testplane.EncryptionConfig(b.keys...),
		EtcdFlags:        []string{"--quota-backend-bytes=8000000000"},
	}
	b.plane, err = testplane.Start(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.plane.Stop()) }()
	if err := b.plane.SeedSecrets(ctx, 0, b.secrets); err != nil {
		return err
	}
	distant, err := b.plane.Balancer(ctx, 20*time.Millisecond, b.plane.Servers...)
	if err != nil {
		return err
	}
	fmt.Printf("| link | method | Secrets a second | ours is faster by | target |\n|---|---|---|---|---|\n")
	if b.runs("loopback") {
		err = b.compare(ctx, "loopback", b.plane.Kubeconfig, false, [3]string{"3.5×", "", ""})
	}
	if err == nil && b.runs("distant") {
		err = b.compare(ctx, "20 ms", distant, true, [3]string{"", "", "2.4×"})
	}
	if err == nil && b.runs("costs") {
		err = b.costs(ctx)
	}
	return err
}

func (b *bench) runs(part string) bool { return slices.Contains(strings.Split(b.parts, ","), part) }

// makeAllStale gives every run the same start: a new write key, a compacted etcd and a fresh server.
func (b *bench) makeAllStale(ctx context.Context) error {
	b.keys = slices.Insert(b.keys, 0, fmt.Sprint("key", len(b.keys)))
	if err := os.WriteFile(b.plane.Servers[0].EncryptionConfigPath, testplane.EncryptionConfig(b.keys...),
		0o600); err != nil {
		return err
	}
	b.plane.Servers[0].Kill()
	latest, err := b.plane.Etcd.Put(ctx, "/bench", "")
	if err != nil {
		return err
	}
	if _, err := b.plane.Etcd.Compact(ctx, latest.Header.Revision, clientv3.WithCompactPhysical()); err != nil {
		return err
	}
	if err := b.plane.Restart(ctx); err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // A server is ready before it is idle.
	return nil
}

func percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*percent/100]
}
