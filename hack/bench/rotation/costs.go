package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// costs measures what a rewrite with all its proofs takes from the client and from other users.
func (b *bench) costs(ctx context.Context) error {
	fmt.Printf(
		"\n| Secrets | `reencrypt` with its proofs | peak memory (target 64 MiB) | another client's p99 GET (target 1 s) |\n|---|---|---|---|\n",
	)
	config := "--encryption-config=" + b.plane.Servers[0].EncryptionConfigPath
	var whole testplane.Usage
	var restarting time.Duration
	for _, count := range []int{b.secrets, b.large} {
		if err := errors.Join(b.plane.SeedSecrets(ctx, b.secrets, count), b.makeAllStale(ctx)); err != nil {
			return err
		}
		bystander := b.timeGets(ctx)
		usage, err := testplane.Measure(b.plugin(ctx, b.plane.Kubeconfig, "reencrypt", config, "--keep-old-keys"))
		latencies, getErr := bystander()
		if err := errors.Join(err, getErr); err != nil {
			return err
		}
		fmt.Printf("| %d | %.1f s | %.0f MiB | %.0f ms |\n", count, usage.Elapsed.Seconds(), usage.PeakMiB,
			1000*percentile(latencies, 99))
		if count == b.secrets {
			whole, restarting, err = b.wholeRotation(ctx, config)
			if err != nil {
				return err
			}
		}
	}
	fmt.Printf("\n`rotate-keys` on %d Secrets: %.1f s, of which %.1f s are three restarts of the server.\n", b.secrets,
		whole.Elapsed.Seconds(), restarting.Seconds())
	return nil
}

func (b *bench) wholeRotation(
	ctx context.Context, config string,
) (usage testplane.Usage, restarting time.Duration, err error) {
	restarts := make(chan time.Duration, 3)
	restart, err := b.plane.ReloadCommand(ctx, func(string, string) error {
		defer func(started time.Time) { restarts <- time.Since(started) }(time.Now())
		return b.plane.Restart(ctx)
	})
	if err != nil {
		return usage, 0, err
	}
	usage, err = testplane.Measure(
		b.plugin(ctx, b.plane.Kubeconfig, "rotate-keys", config, "--reload-command", restart))
	if err != nil {
		return usage, 0, err
	}
	// The later runs write configs of their own, which lack the generated key.
	return usage, <-restarts + <-restarts + <-restarts, b.reseed(ctx)
}

func (b *bench) reseed(ctx context.Context) error {
	if _, err := b.plane.Etcd.Delete(ctx, "/registry/secrets/", clientv3.WithPrefix()); err != nil {
		return err
	}
	if err := b.makeAllStale(ctx); err != nil {
		return err
	}
	return b.plane.SeedSecrets(ctx, 0, b.secrets)
}

// timeGets reads a Secret twenty times a second, until the returned function is called.
func (b *bench) timeGets(ctx context.Context) func() ([]float64, error) {
	var latencies []float64
	stop, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		for namespace, name := testplane.SecretName(0); ; {
			started := time.Now()
			_, err := b.plane.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
			latencies = append(latencies, time.Since(started).Seconds())
			select {
			case <-time.After(50 * time.Millisecond):
				if err == nil {
					continue
				}
			case <-stop:
			}
			ended <- err
			return
		}
	}()
	return func() ([]float64, error) {
		close(stop)
		err := <-ended
		return latencies, err
	}
}
