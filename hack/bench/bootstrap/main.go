// Command bootstrap measures check-bootstrap -A on many healthy Cluster API clusters.
//
// It starts a real kube-apiserver and etcd on loopback and creates the clusters, each with
// a control plane and five Secrets that hold RSA-2048 keys. It reports the fastest of three
// runs, and counts the requests in the log of one more at -v=6.
//
// It then checks folders of manifests, one ten times the other, to show how the CPU time grows.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	clusters := flag.Int("clusters", 500, "the number of live Clusters")
	manifests := flag.Int("manifests", 5000, "the clusters in the larger folder of manifests")
	flag.Parse()
	if err := errors.Join(run(context.Background(), *binary, *clusters),
		runManifests(context.Background(), *binary, *manifests)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, clusters int) (err error) {
	plane, err := testplane.Start(ctx, testplane.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	if err := clusterapi.Install(ctx, plane); err != nil {
		return err
	}
	if err := clusterapi.Seed(ctx, plane, "default", clusters); err != nil {
		return err
	}
	args := []string{"check-bootstrap", "-A", "--strict", "--kubeconfig", plane.Kubeconfig}
	best, err := fastest(ctx, binary, args...)
	if err != nil {
		return err
	}
	logged, err := exec.CommandContext(ctx, binary, append(args, "-v=6")...).CombinedOutput()
	if err != nil {
		return err
	}
	fmt.Println("| check-bootstrap -A | time | peak memory | requests | target |\n|---|---|---|---|---|")
	fmt.Printf("| %d clusters, %d Secrets | %.1f s | %.0f MiB | %d | 10 s, no request per Secret |\n",
		clusters, 5*clusters, best.Elapsed.Seconds(), best.PeakMiB, bytes.Count(logged, []byte(` url="`)))
	return nil
}

func runManifests(ctx context.Context, binary string, clusters int) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("\n| check-bootstrap --local -f | CPU time | per cluster | peak memory |\n|---|---|---|---|")
	for _, count := range []int{max(clusters/10, 1), clusters} {
		if err := clusterapi.WriteManifests(dir, count); err != nil {
			return err
		}
		best, err := fastest(ctx, binary, "check-bootstrap", "--local", "--strict", "-n", "default", "-f", dir)
		if err != nil {
			return err
		}
		fmt.Printf("| %d clusters | %.2f s | %.2f ms | %.0f MiB |\n", count, best.CPU.Seconds(),
			1000*best.CPU.Seconds()/float64(count), best.PeakMiB)
	}
	return nil
}

func fastest(ctx context.Context, binary string, args ...string) (best testplane.Usage, err error) {
	for i := range 3 {
		usage, err := testplane.Measure(exec.CommandContext(ctx, binary, args...))
		if err != nil {
			return best, err
		}
		if i == 0 || usage.Elapsed < best.Elapsed {
			best = usage
		}
	}
	return best, nil
}
