package supervisor

import (
	"fmt"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

func TestAJoinedServerWithTheNewestConfigRestartsLast(t *testing.T) {
	for nodes, want := range map[string]bool{
		"prepare-b -s https://lb; start-a -s https://lb":  true,
		"prepare-b --cluster-init; start-a -s https://n1": false,
		"start-a -s https://lb; prepare-b -s https://lb":  false,
	} {
		kept := Config{current: rotation.Version{Stage: config.StagePrepare, Hash: "sha256:b"}, nodes: nodesOf(nodes)}
		if got := kept.copies(lock.Journal{})[0].RestartsLast; got != want {
			t.Errorf("%s: n1 restarts last: %t, want %t", nodes, got, want)
		}
	}
}

func TestWhatIsLeftToTheSupervisorsOwnCommands(t *testing.T) {
	key := config.Key{Provider: config.AESCBC, Name: "aescbckey"}
	layout := func(keys ...config.Key) config.Layout { return config.Layout{{Resources: secretsOnly, Keys: keys}} }
	on, off := layout(key, config.Plaintext), layout(config.Plaintext, key)
	for _, c := range []struct {
		command rotation.Command
		layout  config.Layout
		nodes   string
		want    string
	}{
		{rotation.RotateKeys, on, "start-a", ""},
		{rotation.Disable, on, "start-a", "disable restart every server, then decrypt what is stored: kubectl secrets reencrypt"},
		{rotation.Disable, on, "reencrypt_active-a", "do not restart"},
		{rotation.Enable, on, "start-a", "already encrypts"},
		{rotation.Enable, off, "start-a", "enable restart every server, then encrypt what is stored: kubectl secrets reencrypt"},
		{rotation.Enable, layout(config.Plaintext), "start-a", "run this on one: k3s secrets-encrypt rotate-keys"},
		{rotation.RotateKeys, nil, "none", "enable once every server has been restarted with --secrets-encryption"},
		{rotation.Prepare, on, "start-a --secrets-encryption-provider secretbox", "rotates secretbox keys only"},
	} {
		kept := NewConfig(Address{Program: k3s},
			Run{Goal: rotation.Goal{Command: c.command}, Journal: func() lock.Journal { return lock.Journal{} }})
		kept.current.Layout, kept.nodes = c.layout, nodesOf(c.nodes)
		says(t, fmt.Sprint(c.command, c.layout, c.nodes), kept.CheckEditable(), c.want)
	}
}

func TestAnEtcdOnlyNodeIsStillRestartedAfterAnInterruptedRun(t *testing.T) {
	kept := NewConfig(Address{Program: k3s}, Run{CanRestart: true})
	kept.current, kept.nodes = rotation.Version{
		Stage: config.StageFinished,
		Hash:  "sha256:d",
	}, nodesOf("etcd; reencrypt_finished-d -s https://n1")
	if !kept.copies(lock.Journal{To: "sha256:d"})[0].NeedsRestart ||
		kept.copies(lock.Journal{To: "sha256:d", Reloaded: []string{"n1"}})[0].NeedsRestart {
		t.Error("the etcd-only node needs exactly one restart after each edit")
	}
}
