package encryption

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

// fewFailures keeps the closing lines on the screen.
const fewFailures = 10

type view struct {
	env *cli.Env
	*encrypt.Report
	options encrypt.Options
}

func (v view) print() error {
	if v.DryRun {
		v.printSteps()
		return v.printFailures()
	}
	for _, handedOut := range v.HandedOut {
		v.env.Linef("Gave the config to %s.", handedOut)
	}
	v.printRewrite()
	if err := v.printFailures(); err != nil {
		return err
	}
	if v.Verified {
		cli.PrintSome(v.env.Console, "Verified:", v.Verification)
	}
	PrintBackups(v.env, v.Backups)
	v.printRetired()
	backUp := v.printNewKey()
	switch {
	case v.Error != "":
	case v.Stage != encrypt.StageUnknown:
		v.printOutcome(backUp)
	case v.options.Config.Locations == nil:
		v.env.Linef("%s", v.env.Say(problem.Advise(
			"Without --encryption-config, no key is retired. To see what is left to do", problem.Plugin("status"))))
	}
	return nil
}

// summary is the cluster's row among many.
func summary(r *encrypt.Report) string {
	var parts []string
	switch {
	case r.DryRun:
		parts = append(parts, words.Count(len(r.Edits), "change")+" of the config planned")
	case r.Stage != encrypt.StageUnknown:
		parts = append(parts, "stage "+string(r.Stage))
	}
	if !r.DryRun && r.ActiveKey != "" {
		parts = append(parts, "key "+r.ActiveKey)
	}
	switch {
	case len(r.Resources) == 0:
	case r.DryRun:
		parts = append(parts, words.Count(r.Total, "object")+" to go through")
	case r.Verified:
		parts = append(parts, fmt.Sprintf("%d of %d rewritten, verified", r.Rewritten, r.Total))
	default:
		parts = append(parts, fmt.Sprintf("%d of %d rewritten, not verified", r.Rewritten, r.Total))
	}
	return strings.Join(parts, ", ")
}

func (v view) objects() string {
	if len(v.Resources) == 1 {
		return fmt.Sprintf("%d %s", v.Total, v.Resources[0])
	}
	return fmt.Sprintf("%d objects of %d resources", v.Total, len(v.Resources))
}

func (v view) printSteps() {
	var steps []string
	for _, edit := range v.Edits {
		steps = append(steps, "Would change the config: "+edit.Summary)
	}
	if len(v.Resources) > 0 {
		// Keys are retired by the last edit, and only after the rewrite.
		before := len(steps) - min(len(steps), len(v.RetiredKeys), 1)
		steps = slices.Insert(steps, before, "Would go through "+v.objects()+" and rewrite those under another key")
	}
	for _, handedOut := range v.HandedOut {
		steps = append(steps, "Would give the config to "+handedOut)
	}
	for i, step := range steps {
		v.env.Linef("%d. %s", i+1, step)
	}
	if len(v.Edits) == 0 && v.Error == "" && v.Stage != encrypt.StageUnknown {
		v.env.Linef("Would leave the config as it is, and rotate no key.")
	}
}

func (v view) printRewrite() {
	counts := fmt.Sprintf("%d rewritten, %d unchanged, %d deleted meanwhile, %d failed",
		v.Rewritten, v.Unchanged, v.Deleted, len(v.Failed))
	switch {
	case len(v.Resources) == 0:
	case v.PassCompleted:
		v.env.Linef("%s in %.1fs: %s", v.objects(), v.PassSeconds, counts)
	default:
		v.env.Linef("Stopped early, after %.1fs: %s", v.PassSeconds, counts)
	}
}

// printFailures shows the first few objects, and then the first of each further reason.
func (v view) printFailures() error {
	var rows [][]string
	shown := map[string]bool{}
	for _, f := range v.Failed {
		reason := v.env.Say(f.Reason)
		if len(rows) < fewFailures || !shown[reason] && len(rows) < 2*fewFailures {
			rows, shown[reason] = append(rows, []string{f.Resource, f.Namespace, f.Name, reason}), true
		}
	}
	if rows == nil {
		return nil
	}
	err := v.env.Table([]string{"RESOURCE", "NAMESPACE", "NAME", "REASON"}, rows)
	if more := len(v.Failed) - len(rows); more > 0 {
		v.env.Linef("and %d more, which -o json lists", more)
	}
	return err
}

// PrintBackups sums up the backups that a run took.
func PrintBackups(env *cli.Env, backups []string) {
	switch n := len(backups); {
	case n == 1:
		env.Linef("Backup: %s", backups[0])
	case n > 1:
		env.Linef("Backups: %s, and %s that -o json lists", backups[n-1], words.Count(n-1, "earlier one"))
	}
}

func (v view) printRetired() {
	if len(v.RetiredKeys) > 0 {
		advice := "Keep the backups for as long as you keep etcd snapshots from before now."
		if v.Supervisor != "" {
			advice = "A snapshot of the datastore from before now has its own copy, and opens with the server token."
		} else if len(v.Backups) == 0 {
			advice = "An etcd snapshot from before now needs the config of its time."
		}
		retired := slices.Clone(v.RetiredKeys)
		if i := slices.Index(retired, v.ActiveKey); i >= 0 {
			retired[i] = "the earlier key named " + v.ActiveKey
		}
		v.env.Linef("Retired %s. %s", strings.Join(retired, ", "), advice)
	}
}

// printNewKey reports whether it asked the user to back the key up.
func (v view) printNewKey() (backUp bool) {
	resumed := v.Error == "" &&
		(v.Command == encrypt.CommandPrepare || v.Command == encrypt.CommandRotateKeys && len(v.Edits) > 0)
	switch {
	case v.NewKey == "" && !resumed:
	case v.Supervisor != "":
		v.env.Linef(
			"The new key is in the datastore. To restore a snapshot of that, you need the server token: keep a copy.")
	case v.KeyCopy != "":
		v.env.Linef("The new key is in the encrypted copy in the cluster, " +
			"so every new etcd snapshot opens with your age identity.")
	case v.EncryptsBackups:
		v.env.Linef("%s", v.env.Say(problem.Advise("The last backup has the new key: copy it somewhere safe, "+
			"or have every etcd snapshot carry it", problem.Plugin("backup"))))
		return true
	default:
		v.env.Linef("%s", v.env.Say(problem.Advise("Back up the new key now: copy the config somewhere safe, "+
			"or have every etcd snapshot carry it, encrypted", problem.Plugin("backup", "--backup-recipient", "KEY"))))
		return true
	}
	return false
}

func (v view) printOutcome(backUp bool) {
	config := " The config was left as it is."
	switch {
	case len(v.Edits) > 0 && v.Loaded:
		config = " Every API server has loaded the config."
	case len(v.Edits) > 0:
		config = ""
	case v.Command == encrypt.CommandRotateKeys || v.Command == encrypt.CommandRotate:
		config = " No key was rotated, and the config was left as it is."
	}
	v.env.Linef("Stage %s, writing with %s.%s", v.Stage, v.ActiveKey, config)
	if v.Command == encrypt.CommandRotate && len(v.Edits) == 0 && v.options.Key == "" {
		v.env.Linef("To write with another of its keys, pass --key NAME.")
	}
	if v.PathForJoining != "" {
		join := problem.Plugin("enable", "--join", "ssh://HOST"+v.PathForJoining)
		v.env.Linef("%s", v.env.Say(problem.Advise("kubeadm does not copy the config, and 'kubeadm join' hangs "+
			"without it. Before a control-plane node joins", join)))
	}
	first := Restart(v.RestartOrder)
	if first.IsZero() && !v.Loaded {
		first = problem.Sayf("see that every API server has this config, and let it load it")
	}
	switch ended := first.IsZero() && v.Next == ""; {
	case ended && v.PlaintextInHistory:
		v.printHowToPurgePlaintext()
	case ended && backUp:
		v.env.Linef("Nothing is left to do but that backup.")
	default:
		v.env.Next(first, problem.Advice{Command: Step(v.env, v.Next)})
	}
}

// Restart is the advice for servers that still need a restart, if there are any.
func Restart(order []string) problem.Advice {
	if len(order) == 0 {
		return problem.Advice{}
	}
	return problem.Sayf("restart these servers, one at a time: %s", strings.Join(order, ", "))
}

// Step is the command that carries a rotation on, if there is one.
func Step(env *cli.Env, next encrypt.Command) problem.Command {
	switch {
	case next == "":
		return problem.Command{}
	case next == encrypt.CommandReencrypt && !env.Has("encryption-config"):
		// Every other step finds the config by itself.
		return problem.Plugin(string(next), "--encryption-config", encrypt.Auto)
	}
	return problem.Plugin(string(next))
}

// printHowToPurgePlaintext is for after enable, whose rewrite leaves each old value in etcd.
func (v view) printHowToPurgePlaintext() {
	etcd, etcdctl := v.options.Etcd, []string{"etcdctl"}
	v.env.Linef("The plaintext is still in etcd's history, and so in every new snapshot.")
	if len(etcd.Endpoints) == 0 {
		v.env.Linef("Next: compact and defragment etcd, " +
			"with $ETCDCTL_ENDPOINTS, $ETCDCTL_CACERT, $ETCDCTL_CERT and $ETCDCTL_KEY set for this cluster:")
	} else {
		v.env.Linef("Next: compact and defragment etcd:")
		etcdctl = append(etcdctl, "--endpoints", etcd.Endpoints[0])
	}
	for _, flag := range [][]string{{"--cacert", etcd.CACert}, {"--cert", etcd.Cert}, {"--key", etcd.Key}} {
		if flag[1] != "" {
			etcdctl = append(etcdctl, flag...)
		}
	}
	for _, line := range []string{
		`%[1]s compact --physical "$(%[1]s get any --write-out fields | awk '/"Revision"/ {print $3}')"`,
		"%s defrag --cluster",
		"%s snapshot save new.db && " + cli.Name + " status --etcd-snapshot new.db --check",
	} {
		v.env.Linef("  "+line, shell.Join(etcdctl...))
	}
	v.env.Linef("%s", problem.Advise(
		"Older snapshots and etcd's write-ahead logs keep their plaintext; see", problem.Help("snapshots")))
}

// BackupHeader is the header of BackupCells.
var BackupHeader = []string{"BACKUP", "TAKEN", "KEYS"}

// BackupCells is a backup as a row of a table.
func BackupCells(b encrypt.Backup) []string {
	var names []string
	for _, key := range b.Keys {
		names = append(names, key.String())
	}
	switch {
	case b.Keys == nil && b.Encrypted:
		names = []string{"(encrypted; needs its --identity)"}
	case b.Keys == nil:
		names = []string{"(not a valid config)"}
	}
	return []string{b.Name, b.Taken.Format(time.RFC3339), strings.Join(names, ",")}
}
