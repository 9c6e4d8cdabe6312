package supervisor

import (
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// Predict is the rotation.Editor: it says what the supervisor will make of a request. The hash
// that it gives only tells the versions apart.
func (c *Config) Predict(from rotation.Version, edit rotation.Edit) (rotation.Version, error) {
	entry := from.Layout[0]
	local := append([]config.Key{entry.Writer()}, entry.OldKeys()...)
	last, rotating := len(local)-1, from.Stage == config.StageRotate || from.Stage == config.StageActive
	switch edit.Kind {
	case rotation.AddKey:
		if rotating {
			return from, rotation.OutOfOrder(from.Stage, rotation.Reencrypt)
		}
		local = append(local,
			config.Key{Provider: config.AESCBC, Name: "aescbckey-" + c.run.Now().UTC().Format(time.RFC3339)})
	case rotation.Promote:
		local = append(local[last:], local[:last]...)
	case rotation.Retire:
		// Older releases would drop an only key.
		if last == 0 || !rotating {
			return from, nil
		}
		local = local[:last]
	default:
		return from, problem.Refusef("nothing shows that %s is the supervisor of these API servers", c.address).
			Hintf("check that the kubeconfig is for this cluster")
	}
	entry.Keys = slices.Concat(local, []config.Key{config.Plaintext})
	hash := config.HashOf([]byte(string(from.Hash) + string(edit.Kind.Stage())))
	return rotation.Version{Hash: hash, Unmarked: hash, Layout: config.Layout{entry}, Stage: edit.Kind.Stage()}, nil
}

// CheckEditable refuses what the supervisor does in one request, with no check in between, and
// what it would refuse without saying why.
func (c *Config) CheckEditable() error {
	program, goal, layout := c.address.Program, c.run.Goal, c.current.Layout
	// The advice below includes restarts.
	if err := c.nodes.CheckRewrite(c.run.Journal()); err != nil {
		return err
	}
	_, setToSecretbox := c.nodes.find(func(node Node) bool {
		return node.args.value("--secrets-encryption-provider") == string(config.Secretbox)
	})
	hasSecretbox := slices.ContainsFunc(layout.Keys(),
		func(key config.Key) bool { return key.Provider == config.Secretbox })
	switch {
	case goal.Command == rotation.Disable:
		// Its rotate-keys would turn encryption back on, and its disable rewrites before the API server has reloaded.
		return problem.Refusef("%s turns encryption off in one request, which cannot be checked midway", program).
			Then("on one server, run", program.command("disable")).
			Then("restart every server, then decrypt what is stored", reencrypt)
	case goal.Command == rotation.Enable && layout.Encrypts():
		return problem.Refusef("%s already encrypts Secrets", program).
			Then("encrypt any that are still stored as plaintext", reencrypt)
	case !layout.Encrypts():
		return problem.Refusef("%s does not encrypt Secrets, and only its own command can turn that on", program).
			With(howToEnable(program, layout)...)
	case goal.Provider == config.Secretbox || setToSecretbox || hasSecretbox:
		return problem.Refusef("%s rotates secretbox keys only in one request, "+
			"which cannot be checked midway", program).
			Then("on one server, with --secrets-encryption-provider=secretbox set, run", program.command("rotate-keys")).
			Hintf("then restart the others")
	case goal.Promote+goal.NewKeyName+goal.NewKeySecret != "" || goal.Provider != "" && goal.Provider != config.AESCBC:
		return problem.Refusef("%s chooses the key and the provider itself", program).
			Hintf("leave out --key, --key-file, --key-name and --provider")
	}
	return c.nodes.checkIgnored(c.run.Ignore)
}

var reencrypt = problem.Plugin("reencrypt").Without("encryption-config")

func howToEnable(program Program, layout config.Layout) []problem.Advice {
	firstKey := []problem.Advice{
		problem.Advise("once every server has been restarted with --secrets-encryption, run this on one",
			program.command("rotate-keys")),
		problem.Sayf("wait until its status shows reencrypt_finished, and restart the others"),
	}
	switch {
	case layout == nil:
		enable := problem.Advise("on one server, of a release of 2026 or later, run", program.command("enable"))
		return append([]problem.Advice{enable}, firstKey...)
	case slices.ContainsFunc(layout.Keys(), func(key config.Key) bool { return key != config.Plaintext }):
		return []problem.Advice{
			problem.Advise("on one server, run", program.command("enable")),
			problem.Advise("restart every server, then encrypt what is stored", reencrypt),
		}
	}
	return firstKey
}
