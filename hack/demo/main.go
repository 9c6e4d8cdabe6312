// Command demo rotates the key of a throwaway control plane with the built plugin, and
// shows from etcd's own bytes that every Secret moved.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const secrets = 1000

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx, *binary)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context, binary string) (err error) {
	fmt.Println("== Starting etcd and kube-apiserver on loopback (the first run downloads them)")
	plane, err := testplane.Start(ctx, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("key1")})
	if err != nil {
		return err
	}
	defer func() {
		fmt.Println("\n== Removing the control plane")
		err = errors.Join(err, plane.Stop())
	}()
	fmt.Printf("== Creating %d Secrets\n", secrets)
	if err := plane.SeedSecrets(ctx, 0, secrets); err != nil {
		return err
	}
	before, err := readAll(ctx, plane)
	if err != nil {
		return err
	}
	if _, err := showEtcd(ctx, plane); err != nil {
		return err
	}

	// Restarting is quicker than waiting a minute for each automatic reload.
	restart, err := plane.ReloadCommand(ctx, func(string, string) error { return plane.Restart(ctx) })
	if err != nil {
		return err
	}
	run := func(args ...string) error {
		fmt.Printf("\n$ kubectl secrets %s --encryption-config encryption.yaml\n", strings.Replace(strings.Join(args, " "), restart, "RESTART", 1))
		command := exec.CommandContext(ctx, binary, append(args, "--encryption-config", plane.Servers[0].EncryptionConfigPath)...)
		command.Env, command.Stdout, command.Stderr = append(os.Environ(), "KUBECONFIG="+plane.Kubeconfig), os.Stdout, os.Stderr
		return command.Run()
	}
	if err := run("rotate-keys", "--reload-command", restart); err != nil {
		return err
	}

	fmt.Println()
	stored, err := showEtcd(ctx, plane)
	if err != nil {
		return err
	}
	if len(stored) != 1 || stored["key1"]+stored[testplane.Plaintext] > 0 {
		return errors.New("not every Secret is under the new key")
	}
	after, err := readAll(ctx, plane)
	if err != nil || !maps.Equal(before, after) {
		return errors.Join(errors.New("the Secrets do not read back as they were"), err)
	}
	fmt.Printf("== All %d read back the same from a server that was restarted without the old key\n", len(after))
	// The read-back shows the same as etcd did, with only a kubeconfig's access.
	return run("status", "--count", "--check")
}

func showEtcd(ctx context.Context, plane *testplane.Plane) (map[string]int, error) {
	stored, err := plane.StoredKeys(ctx, "/registry/secrets/")
	for key, count := range stored {
		fmt.Printf("== etcd holds %d Secrets under %s\n", count, key)
	}
	return stored, err
}

func readAll(ctx context.Context, plane *testplane.Plane) (map[string]string, error) {
	list, err := plane.Client.CoreV1().Secrets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, secret := range list.Items {
		values[secret.Name] = string(secret.Data["value"])
	}
	return values, nil
}
