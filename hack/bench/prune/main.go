// Command prune measures how long prune-orphans takes to plan.
//
// It fills a fresh control plane with namespaces that each hold 20 Secrets of 1 KiB and 5
// Deployments, which use half of them. It runs "prune-orphans -A --dry-run" once to learn its
// list requests from its log. The baseline sends those same requests, a page after a page
// and four resources at a time, and throws the answers away undecoded.
// The two take turns, and the medians are reported. The command's time includes starting the
// process, discovery and printing the plan as JSON. It asks for the next page of Secrets while it
// decodes one, which the baseline has no need to do.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const secretsEach, workloadsEach = 20, 5

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	namespaces := flag.Int("namespaces", 1000, "how many namespaces to fill")
	rounds := flag.Int("rounds", 5, "how many times to measure")
	flag.Parse()
	if err := run(context.Background(), *binary, *namespaces, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, namespaces, rounds int) error {
	plane, err := testplane.Start(ctx, testplane.Options{EtcdFlags: []string{"--unsafe-no-fsync"}})
	if err != nil {
		return err
	}
	defer func() { _ = plane.Stop() }()
	if err := testplane.Each(ctx, namespaces, func(ctx context.Context, i int) error { return fill(ctx, plane, fmt.Sprint("team-", i)) }); err != nil {
		return err
	}
	plan := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, binary, append(args, "--kubeconfig", plane.Kubeconfig, "-A", "--dry-run", "--min-age=0")...)
	}
	var requestLog bytes.Buffer
	first := plan("prune-orphans", "-o", "json", "-v=6")
	first.Stderr = &requestLog
	out, err := first.Output()
	if err != nil {
		return err
	}
	var report struct{ Summary map[string]int }
	if err := json.Unmarshal(out, &report); err != nil {
		return err
	}
	if half := namespaces * secretsEach / 2; report.Summary["in-use"] != half || report.Summary["unreferenced"] != half {
		return fmt.Errorf("the plan is wrong: %v", report.Summary)
	}
	baseline, err := newBaseline(plane, requestLog.String())
	if err != nil {
		return err
	}

	var listing, planning []time.Duration
	var peakMiB float64
	for range rounds {
		started := time.Now()
		if err := baseline.replay(ctx); err != nil {
			return err
		}
		listing = append(listing, time.Since(started))
		usage, err := testplane.Measure(plan("prune-orphans", "-o", "json"))
		if err != nil {
			return err
		}
		planning, peakMiB = append(planning, usage.Elapsed), max(peakMiB, usage.PeakMiB)
	}
	fmt.Printf("| prune-orphans: %d namespaces, %d Secrets, %d Deployments | measured | target |\n|---|---|---|\n",
		namespaces, namespaces*secretsEach, namespaces*workloadsEach)
	fmt.Printf("| listing alone | %.2f s | |\n| planning | %.2f s | |\n", median(listing), median(planning))
	fmt.Printf("| planning / listing | %.2f | under 2 |\n", median(planning)/median(listing))
	fmt.Printf("| peak memory | %.0f MiB | under 150 MiB |\n", peakMiB)
	fmt.Printf("| list requests | %d, for %d resources | one for each page |\n", baseline.requests, len(baseline.pages))
	return nil
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
}

func fill(ctx context.Context, plane *testplane.Plane, namespace string) error {
	if err := plane.CreateNamespaces(ctx, namespace); err != nil {
		return err
	}
	secret := func(i int) string { return fmt.Sprint("secret-", i) }
	for i := range secretsEach {
		_, err := plane.Client.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: secret(i), Labels: map[string]string{"team": namespace}},
			Data:       map[string][]byte{"value": make([]byte, 1024)},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
	}
	for i := range workloadsEach {
		labels := map[string]string{"app": fmt.Sprint("app-", i)}
		_, err := plane.Client.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: labels["app"]},
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
					ImagePullSecrets: []corev1.LocalObjectReference{{Name: secret(2 * i)}},
					Containers:       []corev1.Container{{Name: "app", Image: "app", Args: []string{"--port=8080", "--tls-secret=" + secret(2*i+1)}}},
				}},
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
	}
	return nil
}
