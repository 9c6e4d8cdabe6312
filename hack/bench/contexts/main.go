// Command contexts measures status over many contexts against status over one.
//
// Each context has a link of its own, with a delay, to one real kube-apiserver. That server
// answers for all of them and shares the machine with the plugin, so the plugin's own processor
// time is given too. It reports the fastest of three runs.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	contexts := flag.Int("contexts", 100, "the number of contexts")
	roundTrip := flag.Duration("round-trip", 50*time.Millisecond, "the delay of each link")
	flag.Parse()
	if err := run(context.Background(), *binary, *contexts, *roundTrip); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, contexts int, roundTrip time.Duration) (err error) {
	plane, err := testplane.Start(ctx, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("key")})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	links, kubeconfig := map[string]string{}, filepath.Join(plane.Dir, "contexts")
	for i := range contexts {
		links[fmt.Sprint("c", i)], err = plane.Balancer(ctx, roundTrip, plane.Servers...)
		if err != nil {
			return err
		}
	}
	if err := testplane.MergeKubeconfigs(kubeconfig, links); err != nil {
		return err
	}
	fastest := func(selection string) (best testplane.Usage, err error) {
		for i := range 3 {
			var output bytes.Buffer
			command := exec.CommandContext(ctx, binary, "status", selection, "--kubeconfig", kubeconfig)
			command.Stdout = &output
			usage, err := testplane.Measure(command)
			if err != nil {
				return best, fmt.Errorf("%w%s", err, &output)
			}
			if i == 0 || usage.Elapsed < best.Elapsed {
				best = usage
			}
		}
		return best, nil
	}
	one, err := fastest("--context=c0")
	if err != nil {
		return err
	}
	all, err := fastest("--all-contexts")
	if err != nil {
		return err
	}
	const row = "| %d | %.2f s | %.1f | %.2f s | %.0f MiB | %s |\n"
	fmt.Printf(
		"| contexts of status, at %s | time | against one | plugin's CPU | peak memory | target "+
			"|\n|---|---|---|---|---|---|\n",
		roundTrip,
	)
	fmt.Printf(row, 1, one.Elapsed.Seconds(), 1.0, one.CPU.Seconds(), one.PeakMiB, "")
	fmt.Printf(row, contexts, all.Elapsed.Seconds(), all.Elapsed.Seconds()/one.Elapsed.Seconds(), all.CPU.Seconds(),
		all.PeakMiB, "under 4")
	return nil
}
