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

	"github.com/kubectl-secrets/kubectl-secrets/internal/testplane"
)

type bench struct {
	binary                 string
	secrets, large, rounds int
	parts                  string

	plane *testplane.Plane
	// keys are the config's, the write key first.
	keys []string
}

func main() {
	b := &bench{keys: []string{"key0"}}
	flag.StringVar(&b.binary, "binary", "bin/kubectl-secrets", "the plugin")
	flag.IntVar(&b.secrets, "secrets", 10_000, "Secrets for the comparison")
	flag.IntVar(&b.large, "large", 100_000, "Secrets for the second reading of memory")
	flag.IntVar(&b.rounds, "rounds", 3, "pairs of runs of the plugin and the bare loop")
	flag.StringVar(&b.parts, "parts", "loopback,distant,others,costs", "what to run; without others, only the plugin and the bare loop are compared")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	run := b.run
	if loop := loops[flag.Arg(0)]; loop != nil {
		run = func(ctx context.Context) error { return loop(ctx, flag.Arg(1), flag.Arg(2)) }
	}
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) (err error) {
	options := testplane.Options{EncryptionConfig: testplane.EncryptionConfig(b.keys...), EtcdFlags: []string{"--quota-backend-bytes=8000000000"}}
	if b.plane, err = testplane.Start(ctx, options); err != nil {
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
		err = b.compare(ctx, "20 ms", distant, true, [3]string{"20×", "", "2.4×"})
	}
	if err == nil && b.runs("costs") {
		err = b.costs(ctx)
	}
	return err
}

func (b *bench) runs(part string) bool { return slices.Contains(strings.Split(b.parts, ","), part) }

// compare runs every contender over one link. With sample, the serial ones do one
// namespace in ten, which gives the same rate in a tenth of the minutes.
func (b *bench) compare(ctx context.Context, link, kubeconfig string, sample bool, targets [3]string) error {
	var rates [2][]float64
	var ratios []float64
	for round := range b.rounds {
		// They take turns to go first.
		for _, i := range []int{round % 2, 1 - round%2} {
			rate, err := b.rate(ctx, []contender{b.ours, ownProcess("bare")}[i], kubeconfig, "")
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], rate)
		}
		ratios = append(ratios, rates[0][round]/rates[1][round])
	}
	ours := percentile(rates[0], 50)
	fmt.Printf("| %s | `kubectl secrets reencrypt` | %s | | |\n", link, spread(rates[0]))
	fmt.Printf("| %s | bare patch loop, 128 wide | %s | %.2f× | 0.95× |\n", link, spread(rates[1]), percentile(ratios, 50))
	for i, c := range []struct {
		name   string
		run    contender
		serial bool
	}{
		{"`kubectl get` piped to `kubectl replace`", b.pipeline, true},
		{"serial updates (k3s's method)", ownProcess("serial"), true},
		{"ten workers (OpenShift's method)", ownProcess("ten"), false},
	} {
		if !b.runs("others") {
			break
		}
		var namespace string
		if sample && c.serial {
			namespace, _ = testplane.SecretName(0)
		}
		rate, err := b.rate(ctx, c.run, kubeconfig, namespace)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %s | %.0f | %.1f× | %s |\n", link, c.name, rate, ours/rate, targets[i])
	}
	return nil
}

// rate counts the Secrets that etcd shows to have moved, not what the contender claims.
func (b *bench) rate(ctx context.Context, run contender, kubeconfig, namespace string) (float64, error) {
	if err := b.makeAllStale(ctx); err != nil {
		return 0, err
	}
	started := time.Now()
	if err := run(ctx, kubeconfig, namespace); err != nil {
		return 0, err
	}
	elapsed := time.Since(started)
	stored, err := b.plane.StoredKeys(ctx, "/registry/secrets/"+namespace)
	if err != nil || len(stored) != 1 || stored[b.keys[0]] == 0 {
		return 0, errors.Join(fmt.Errorf("a contender left etcd with %v", stored), err)
	}
	return float64(stored[b.keys[0]]) / elapsed.Seconds(), nil
}

// makeAllStale gives every run the same start: a new write key, a compacted etcd and a fresh server.
func (b *bench) makeAllStale(ctx context.Context) error {
	b.keys = slices.Insert(b.keys, 0, fmt.Sprint("key", len(b.keys)))
	if err := os.WriteFile(b.plane.Servers[0].EncryptionConfigPath, testplane.EncryptionConfig(b.keys...), 0o600); err != nil {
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

func spread(rates []float64) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", percentile(rates, 50), slices.Min(rates), slices.Max(rates))
}
