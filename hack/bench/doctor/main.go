// Command doctor measures doctor against the slowest of the commands that it sums up.
//
// It fills an encrypted control plane with namespaces of 20 Secrets each, one of them a TLS Secret.
// The commands take turns, and the medians are reported.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const secretsEach = 20

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	namespaces := flag.Int("namespaces", 1000, "how many namespaces to fill")
	rounds := flag.Int("rounds", 3, "how many times to measure")
	flag.Parse()
	if err := run(context.Background(), *binary, *namespaces, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, namespaces, rounds int) (err error) {
	plane, err := testplane.Start(ctx, testplane.Options{
		EncryptionConfig: testplane.EncryptionConfig("key"), EtcdFlags: []string{"--unsafe-no-fsync"},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	err = testplane.Each(ctx, namespaces, func(ctx context.Context, i int) error {
		return fill(ctx, plane, fmt.Sprint("team-", i))
	})
	if err != nil {
		return err
	}
	commands := []string{"status --count", "sync-cert --check -A", "prune-orphans -A --rules all --dry-run", "doctor"}
	times, peakMiB := make([][]time.Duration, len(commands)), make([]float64, len(commands))
	var output bytes.Buffer
	for range rounds {
		for i, line := range commands {
			command := exec.CommandContext(
				ctx,
				binary,
				append(strings.Fields(line), "--kubeconfig", plane.Kubeconfig)...)
			output.Reset()
			command.Stdout = &output
			usage, err := testplane.Measure(command)
			if err != nil {
				return err
			}
			times[i], peakMiB[i] = append(times[i], usage.Elapsed), max(peakMiB[i], usage.PeakMiB)
		}
	}
	total := namespaces * secretsEach
	for _, want := range []string{fmt.Sprint(total, " stored objects"), fmt.Sprint(total, " Secrets"), fmt.Sprint(namespaces, " TLS")} {
		if !strings.Contains(output.String(), want) {
			return fmt.Errorf("doctor did not go through %s:\n%s", want, &output)
		}
	}
	fmt.Printf("| %d namespaces, %d Secrets | time | peak memory |\n|---|---|---|\n", namespaces, total)
	medians := make([]float64, len(commands))
	for i, line := range commands {
		medians[i] = slices.Sorted(slices.Values(times[i]))[rounds/2].Seconds()
		fmt.Printf("| `%s` | %.2f s | %.0f MiB |\n", line, medians[i], peakMiB[i])
	}
	doctor := len(commands) - 1
	fmt.Printf("| doctor / its slowest part | %.2f | |\n| target | within 1.3 | 200 MiB |\n",
		medians[doctor]/slices.Max(medians[:doctor]))
	return nil
}

func fill(ctx context.Context, plane *testplane.Plane, namespace string) error {
	if err := plane.CreateNamespaces(ctx, namespace); err != nil {
		return err
	}
	for i := range secretsEach {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprint("secret-", i),
			},
			Data: map[string][]byte{"value": make([]byte, 1024)},
		}
		if i == 0 {
			pair := testcert.SelfSigned(namespace, testcert.Hosts(namespace+".test"))
			secret.Type, secret.Data = corev1.SecretTypeTLS, map[string][]byte{
				"tls.crt": pair.CertPEM(),
				"tls.key": pair.KeyPEM(),
			}
		}
		if _, err := plane.Client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
