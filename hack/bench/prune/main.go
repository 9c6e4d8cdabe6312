// Command prune measures how long prune-orphans takes to plan.
//
// It fills a fresh control plane with namespaces that each hold 20 Secrets of 1 KiB and 5
// Deployments, which use half of them. It runs "prune-orphans -A --dry-run" once to learn its
// list requests from its log. The baseline sends those same requests, a page after a page
// and four resources at a time, and throws the answers away undecoded.
// The two take turns, and the medians are reported. The command's time includes starting the
// process, discovery and printing the plan as JSON. It asks for the next page of Secrets while it
// decodes one, which the baseline has no need to do.
//
// Last, one namespace gets Helm records that each unpack to 8 MiB, and a sweep is planned, which reads them all.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"strings"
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
	records := flag.Int("helm-records", 30, "how many Helm records to add")
	rounds := flag.Int("rounds", 5, "how many times to measure")
	flag.Parse()
	if err := run(context.Background(), *binary, *namespaces, *records, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, namespaces, records, rounds int) error {
	plane, err := testplane.Start(ctx, testplane.Options{EtcdFlags: []string{"--unsafe-no-fsync"}})
	if err != nil {
		return err
	}
	defer func() { _ = plane.Stop() }()
	if err := testplane.Each(ctx, namespaces,
		func(ctx context.Context, i int) error { return fill(ctx, plane, fmt.Sprint("team-", i)) }); err != nil {
		return err
	}
	plan := func(args ...string) *exec.Cmd {
		return exec.CommandContext(
			ctx,
			binary,
			append(args, "--kubeconfig", plane.Kubeconfig, "-A", "--dry-run", "--min-age=0")...)
	}
	var requestLog bytes.Buffer
	first := plan("prune-orphans", "-o", "json", "-v=6")
	first.Stderr = &requestLog
	out, err := first.Output()
	if err != nil {
		return err
	}
	half := namespaces * secretsEach / 2
	if err := checkPlan(out, half, half); err != nil {
		return err
	}
	baseline, err := newBaseline(plane, requestLog.String())
	if err != nil {
		return err
	}

	var listing, planning, cpu []time.Duration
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
		planning, cpu, peakMiB = append(planning, usage.Elapsed), append(cpu, usage.CPU), max(peakMiB, usage.PeakMiB)
	}
	if err := addHelmRecords(ctx, plane, records); err != nil {
		return err
	}
	var swept bytes.Buffer
	sweep := plan("prune-orphans", "-o", "json", "--include-unreferenced")
	sweep.Stdout = &swept
	withHelm, err := testplane.Measure(sweep)
	if err != nil {
		return err
	}
	if err := checkPlan(swept.Bytes(), half+1, half); err != nil {
		return err
	}
	fmt.Printf("| prune-orphans: %d namespaces, %d Secrets, %d Deployments | measured | target |\n|---|---|---|\n",
		namespaces, namespaces*secretsEach, namespaces*workloadsEach)
	fmt.Printf("| listing alone | %.2f s | |\n| planning | %.2f s | |\n", median(listing), median(planning))
	fmt.Printf("| planning / listing | %.2f | under 2 |\n", median(planning)/median(listing))
	fmt.Printf("| the plugin's CPU time | %.2f s | |\n", median(cpu))
	fmt.Printf("| peak memory | %.0f MiB | under 150 MiB |\n", peakMiB)
	fmt.Printf("| peak memory with %d Helm records | %.0f MiB | under 150 MiB |\n", records, withHelm.PeakMiB)
	fmt.Printf("| CPU time with them | %.1f s | |\n", withHelm.CPU.Seconds())
	fmt.Printf("| list requests | %d, for %d resources | one for each page |\n", baseline.requests, len(baseline.pages))
	return nil
}

func checkPlan(printed []byte, inUse, unreferenced int) error {
	var plan struct{ Summary map[string]int }
	if err := json.Unmarshal(printed, &plan); err != nil {
		return err
	}
	if plan.Summary["in-use"] != inUse || plan.Summary["unreferenced"] != unreferenced {
		return fmt.Errorf("the plan is wrong: %v", plan.Summary)
	}
	return nil
}

// addHelmRecords stores revisions whose manifests end by naming a Secret that nothing else uses.
func addHelmRecords(ctx context.Context, plane *testplane.Plane, count int) error {
	var manifest, zipped bytes.Buffer
	for i := 0; manifest.Len() < 8<<20; i++ {
		fmt.Fprintf(&manifest, "---\nkind: ConfigMap\nmetadata: {name: part-%d}\ndata:\n  file: |\n%s", i,
			strings.Repeat("    setting: a line of some program's configuration\n", 100))
	}
	manifest.WriteString("---\nsecretName: db-admin\n")
	writer := gzip.NewWriter(&zipped)
	err := json.NewEncoder(writer).Encode(map[string]string{"manifest": manifest.String()})
	if err := errors.Join(err, writer.Close()); err != nil {
		return err
	}
	// The sweep passes over the other Secrets, since a program wrote them.
	secrets, named := plane.Client.CoreV1().Secrets("team-0"), metav1.ObjectMeta{Name: "db-admin"}
	byHand := metav1.CreateOptions{FieldManager: "kubectl-create"}
	if _, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: named}, byHand); err != nil {
		return err
	}
	return testplane.Each(ctx, count, func(ctx context.Context, i int) error {
		_, err := secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name:   fmt.Sprint("sh.helm.release.v1.app.v", i+1),
				Labels: map[string]string{"owner": "helm", "name": "app"},
			},
			Type: "helm.sh/release.v1",
			Data: map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, zipped.Bytes())},
		}, metav1.CreateOptions{})
		return err
	})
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
					Containers: []corev1.Container{
						{Name: "app", Image: "app", Args: []string{"--port=8080", "--tls-secret=" + secret(2*i+1)}},
					},
				}},
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
	}
	return nil
}
