// Command extract measures extract and status on a large etcd snapshot.
//
// The Secrets have 1 KiB of data each. They are encrypted with kube-apiserver's own code and put
// straight into a real etcd, which then writes the snapshot.
package main

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func main() {
	binary := flag.String("binary", "bin/kubectl-secrets", "the plugin")
	secrets := flag.Int("secrets", 100_000, "the number of Secrets")
	flag.Parse()
	if err := run(context.Background(), *binary, *secrets); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary string, secrets int) (err error) {
	plane, err := testplane.Start(ctx, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("key")})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plane.Stop()) }()
	plane.Servers[0].Kill()
	if err := seed(ctx, plane.Etcd, secrets); err != nil {
		return err
	}
	snapshot, err := plane.Snapshot(ctx)
	if err != nil {
		return err
	}
	info, err := os.Stat(snapshot)
	if err != nil {
		return err
	}
	fmt.Printf("| %d Secrets in a snapshot of %d MiB | time | plugin's CPU | peak memory | target |\n"+
		"|---|---|---|---|---|\n",
		secrets, info.Size()>>20)
	for _, line := range []string{
		"extract -A", "extract -A -o json", "extract -A -o yaml", "extract -A --emit-secrets", "status --check",
	} {
		args := append(strings.Fields(line),
			"--etcd-snapshot", snapshot, "--encryption-config", plane.Servers[0].EncryptionConfigPath)
		command, output := exec.CommandContext(ctx, binary, args...), &lineCounter{}
		command.Stdout = output
		usage, err := testplane.Measure(command)
		if err != nil {
			return err
		}
		if args[0] == "extract" && output.lines < secrets {
			return fmt.Errorf("%s printed only %d lines", line, output.lines)
		}
		fmt.Printf("| `%s` | %.1f s | %.1f s | %.0f MiB | 100 MiB |\n",
			line, usage.Elapsed.Seconds(), usage.CPU.Seconds(), usage.PeakMiB)
	}
	return nil
}

type lineCounter struct{ lines int }

func (c *lineCounter) Write(data []byte) (int, error) {
	c.lines += bytes.Count(data, []byte("\n"))
	return len(data), nil
}

func seed(ctx context.Context, etcd *clientv3.Client, count int) error {
	key, _ := base64.StdEncoding.DecodeString(testplane.KeyBytes("key"))
	block, err := aes.NewCipher(key)
	if err != nil {
		return err
	}
	const perTransaction = 100
	var puts []clientv3.Op
	for i := range count {
		namespace, name := testplane.SecretName(i)
		secret := &corev1.Secret{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
			Type:       corev1.SecretTypeOpaque, Data: map[string][]byte{"value": make([]byte, 1024)},
		}
		rand.Read(secret.Data["value"])
		value, err := runtime.Encode(protobuf.NewSerializer(nil, nil), secret)
		if err == nil {
			value, err = aestransformer.NewCBCTransformer(block).TransformToStorage(ctx, value, nil)
		}
		if err != nil {
			return err
		}
		puts = append(puts,
			clientv3.OpPut("/registry/secrets/"+namespace+"/"+name, "k8s:enc:aescbc:v1:key:"+string(value)))
		if len(puts) == perTransaction || i == count-1 {
			if _, err := etcd.Txn(ctx).Then(puts...).Commit(); err != nil {
				return err
			}
			puts = nil
		}
	}
	return nil
}
