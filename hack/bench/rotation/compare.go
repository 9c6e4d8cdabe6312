package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/testplane"
)

// compare runs every contender over one link. With sample, the serial ones do one
// namespace in ten, which gives the same rate in a tenth of the minutes.
func (b *bench) compare(ctx context.Context, link, kubeconfig string, sample bool, targets [3]string) error {
	pass, whole, bare := make([]float64, b.rounds), make([]float64, b.rounds), make([]float64, b.rounds)
	for round := range b.rounds {
		pair := []func() error{
			func() (err error) { pass[round], whole[round], err = b.ourRates(ctx, kubeconfig); return err },
			func() (err error) { bare[round], err = b.rate(ctx, ownProcess("bare"), kubeconfig, ""); return err },
		}
		// They take turns to go first.
		if err := errors.Join(pair[round%2](), pair[1-round%2]()); err != nil {
			return err
		}
	}
	fmt.Printf("| %s | our rewrite pass | %s | | | |\n", link, spread(pass))
	fmt.Printf("| %s | all of `reencrypt`, with its proofs | %s | | | |\n", link, spread(whole))
	fmt.Printf("| %s | bare patch loop, 128 wide | %s | %.2f× | 0.95× | %.2f× |\n", link, spread(bare), medianRatio(pass, bare), medianRatio(whole, bare))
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
		fmt.Printf("| %s | %s | %.0f | %.1f× | %s | %.1f× |\n", link, c.name, rate, percentile(pass, 50)/rate, targets[i], percentile(whole, 50)/rate)
	}
	return nil
}

// ourRates times one run twice: its pass, which is the work that the others do, and the process.
func (b *bench) ourRates(ctx context.Context, kubeconfig string) (pass, whole float64, err error) {
	var output bytes.Buffer
	whole, err = b.rate(ctx, func(ctx context.Context, kubeconfig, _ string) error {
		command := b.plugin(ctx, kubeconfig, "reencrypt", "-o", "json")
		command.Stdout = &output
		_, err := testplane.Measure(command)
		return err
	}, kubeconfig, "")
	if err != nil {
		return 0, 0, err
	}
	var report struct{ PassSeconds float64 }
	err = json.Unmarshal(output.Bytes(), &report)
	return float64(b.secrets) / report.PassSeconds, whole, err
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
	return percentile(ratios, 50)
}

func spread(rates []float64) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", percentile(rates, 50), slices.Min(rates), slices.Max(rates))
}
