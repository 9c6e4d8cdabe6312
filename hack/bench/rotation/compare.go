package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// pair runs the plugin and the bare loop that does the same work. They take turns to go first.
func (b *bench) pair(
	ctx context.Context, link, kubeconfig, loop, loopName, target string, args ...string,
) ([]float64, error) {
	plugin := func(ctx context.Context, kubeconfig, _ string) error {
		_, err := testplane.Measure(b.plugin(ctx, kubeconfig, args...))
		return err
	}
	contenders, rates := [2]contender{plugin, ownProcess(loop)}, [2][]float64{}
	for round := range b.rounds {
		for _, who := range []int{round % 2, 1 - round%2} {
			rate, err := b.rate(ctx, contenders[who], kubeconfig, "")
			if err != nil {
				return nil, err
			}
			rates[who] = append(rates[who], rate)
		}
	}
	fmt.Printf("| %s | `%s` | %s | | |\n", link, strings.Join(args, " "), spread(rates[0]))
	fmt.Printf("| %s | %s | %s | %.2f× | %s |\n", link, loopName, spread(rates[1]), medianRatio(rates[0], rates[1]),
		target)
	return rates[0], nil
}

// compare runs every contender over one link. With sample, the serial ones do one
// namespace in ten, which gives the same rate in a tenth of the minutes.
func (b *bench) compare(ctx context.Context, link, kubeconfig string, sample bool, targets [3]string) error {
	if _, err := b.pair(ctx, link, kubeconfig, "bare+get", "bare patches, then bare GETs", "0.90×", "reencrypt",
		"--strict"); err != nil {
		return err
	}
	ours, err := b.pair(ctx, link, kubeconfig, "bare", "bare patches, 128 at a time", "0.95×", "reencrypt",
		"--read-back=false")
	if err != nil {
		return err
	}
	if !b.runs("others") {
		return nil
	}
	for i, c := range []struct {
		name   string
		run    contender
		serial bool
	}{
		{"`kubectl get` piped to `kubectl replace`", b.pipeline, true},
		{"serial updates (k3s's method)", ownProcess("serial"), true},
		{"ten workers (OpenShift's method)", ownProcess("ten"), false},
	} {
		var namespace string
		if sample && c.serial {
			namespace, _ = testplane.SecretName(0)
		}
		rate, err := b.rate(ctx, c.run, kubeconfig, namespace)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %s | %.0f | %.1f× | %s |\n", link, c.name, rate, median(ours)/rate, targets[i])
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

func medianRatio(ours, theirs []float64) float64 {
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / theirs[i]
	}
	return median(ratios)
}

func spread(rates []float64) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", median(rates), slices.Min(rates), slices.Max(rates))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
