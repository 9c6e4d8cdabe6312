// Command demo rotates the key of a throwaway control plane with the built plugin, and
// shows from etcd's own bytes that every Secret moved. It then runs doctor, and takes a Secret
// out of an etcd snapshot with nothing but an age key.
package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const (
	secrets  = 1000
	password = "correct horse"
)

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
	plane, err := testplane.Start(ctx,
		testplane.Options{EncryptionConfig: testplane.EncryptionConfig("key1"), AutomaticReload: true})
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
	shorten := strings.NewReplacer(restart, "RESTART", plane.Dir+"/", "")
	var output bytes.Buffer
	run := func(args ...string) error {
		fmt.Printf("\n$ kubectl secrets %s\n", shorten.Replace(strings.Join(args, " ")))
		output.Reset()
		command := exec.CommandContext(ctx, binary, args...)
		command.Env = append(os.Environ(), "KUBECONFIG="+plane.Kubeconfig)
		command.Stdout, command.Stderr = io.MultiWriter(os.Stdout, &output), os.Stderr
		return command.Run()
	}
	config := "--encryption-config=" + plane.Servers[0].EncryptionConfigPath
	if err := run("rotate-keys", config, "--reload-command", restart); err != nil {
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

	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return err
	}
	if err := run("backup", config, "--backup-recipient", identity.Recipient().String(), "--yes"); err != nil {
		return err
	}
	if err := run("doctor", "--strict"); err != nil {
		return err
	}

	fmt.Println("\n== Creating the Secret db, taking a snapshot of etcd, and deleting the Secret")
	snapshot, err := loseASecret(ctx, plane)
	if err != nil {
		return err
	}
	key := filepath.Join(plane.Dir, "age.key")
	if err := os.WriteFile(key, []byte(identity.String()), 0o600); err != nil {
		return err
	}
	if err := run("extract", "db", "-n", "default", "--etcd-snapshot", snapshot, "--identity", key,
		"--emit-secrets"); err != nil {
		return err
	}
	if !strings.Contains(output.String(), base64.StdEncoding.EncodeToString([]byte(password))) {
		return errors.New("the Secret did not come out of the snapshot as it went in")
	}
	fmt.Println("== The Secret is back, from the snapshot and the age key alone")
	return nil
}

// loseASecret returns a snapshot that has the only copy of the Secret default/db.
func loseASecret(ctx context.Context, plane *testplane.Plane) (string, error) {
	secrets := plane.Client.CoreV1().Secrets("default")
	db := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db"}, StringData: map[string]string{"password": password}}
	if _, err := secrets.Create(ctx, db, metav1.CreateOptions{}); err != nil {
		return "", err
	}
	snapshot, err := plane.Snapshot(ctx)
	return snapshot, errors.Join(err, secrets.Delete(ctx, db.Name, metav1.DeleteOptions{}))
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
