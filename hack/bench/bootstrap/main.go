// Command bootstrap measures check-bootstrap -A on a fleet of healthy Cluster API clusters.
//
// It starts a real kube-apiserver and etcd on loopback and creates the clusters, each with
// a control plane and five Secrets that hold RSA-2048 keys. It reports the fastest of three
// runs, and counts the requests in the log of one more at -v=6.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/exec"

	"github.com/kubectl-secrets/kubectl-secrets/internal/testplane"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/fleet"
)

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	clusters := flag.Int("clusters", 500, "the size of the fleet")
	flag.Parse()
	if err := run(context.Background(), *binary, *clusters); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, clusters int) (err error) {
	plane, err := testplane.Start(ctx, testplane.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	if err := fleet.Install(ctx, plane); err != nil {
		return err
	}
	if err := fleet.Seed(ctx, plane, "default", clusters); err != nil {
		return err
	}
	args := []string{"check-bootstrap", "-A", "--strict", "--kubeconfig", plane.Kubeconfig}
	var best testplane.Usage
	for i := range 3 {
		usage, err := testplane.Measure(exec.CommandContext(ctx, binary, args...))
		if err != nil {
			return err
		}
		if i == 0 || usage.Elapsed < best.Elapsed {
			best = usage
		}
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
