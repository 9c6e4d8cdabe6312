package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/encryption"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

type view struct {
	env *cli.Env
	*encrypt.Status
	job *job
}

func (v view) print() error {
	problems := v.Alerts
	if v.job.check {
		problems = v.Problems
	}
	cli.PrintEach(v.env.Console, "Problem", problems)
	cli.PrintEach(v.env.Console, "Warning", v.Warnings)
	if len(problems)+len(v.Warnings) > 0 {
		v.env.Linef("")
	}
	v.printState()
	// --identity has no other use here than to show the keys in encrypted backups.
	showBackups := v.job.showBackups || v.env.Has("identity")
	if n := len(v.Backups); n > 0 && !showBackups {
		newest := slices.MaxFunc(v.Backups, func(a, b encrypt.Backup) int { return a.Taken.Compare(b.Taken) })
		v.env.Linef("Backups: %s, the last taken %s; --show-backups lists them",
			words.Count(n, "file"), newest.Taken.Format(time.RFC3339))
	}
	for _, table := range tables(v.Status, showBackups) {
		if len(table) > 1 {
			v.env.Linef("")
			if err := v.env.Table(table[0], table[1:]); err != nil {
				return err
			}
		}
	}
	v.env.Linef("")
	if v.job.check || v.Stored != nil {
		cli.PrintEach(v.env.Console, "Not checked", v.NotChecked)
	}
	v.env.Next(nextSteps(v.env, v.Status)...)
	return nil
}

func (v view) printState() {
	if v.Nodes != nil || v.Distribution.Name == "k3s" || v.Distribution.Name == "RKE2" || v.onSupervisor() {
		// These are the words of "k3s secrets-encrypt status".
		v.env.Linef("Encryption Status: %s", threeWay(v.Enabled, "Enabled", "Disabled", "Unknown"))
		v.env.Linef("Current Rotation Stage: %s", v.Stage)
		v.env.Linef("Server Encryption Hashes: %s",
			threeWay(v.ServersAgree, "All hashes match", "Servers differ", "Unknown"))
	} else {
		v.env.Linef("Encryption: %s", threeWay(v.Enabled, "on", "off", "unknown"))
		if v.Stage != encrypt.StageUnknown || v.Enabled == nil || *v.Enabled {
			v.env.Linef("Rotation: %s", meaningOf(v.Stage))
		}
		v.env.Linef("API servers: %s",
			threeWay(v.ServersAgree, agreement(v.Servers), "they differ", "not all are known"))
	}
	for _, line := range [][2]string{
		{"Distribution", v.Distribution.Name},
		{"Config", strings.Join(v.Distribution.Files, ", ")},
		{"Resources", strings.Join(v.Resources, ", ")},
		{"etcd snapshots", threeWay(v.SnapshotsCarryKeys, "they carry the keys, encrypted", "they do not "+
			"carry the keys", "")},
	} {
		if line[1] != "" {
			v.env.Linef("%s: %s", line[0], line[1])
		}
	}
	if run := v.Run; run != nil {
		progress := ""
		if run.Total > 0 {
			progress = fmt.Sprintf(" %d/%d", run.Done, run.Total)
		}
		v.env.Linef("In progress: %s, by %s: %s%s", run.Command, run.Holder, run.Activity, progress)
	}
}

func (v view) onSupervisor() bool {
	scheme, _, _ := strings.Cut(v.env.Value("encryption-config"), "://")
	return scheme == "k3s" || scheme == "rke2"
}

func meaningOf(stage encrypt.Stage) string {
	switch stage {
	case encrypt.StageUnknown:
		return "unknown without the config"
	case encrypt.StageStart, encrypt.StageFinished:
		return "none is under way"
	}
	return "half done, at stage " + string(stage)
}

// nextSteps are what to do about a status, in order.
func nextSteps(env *cli.Env, s *encrypt.Status) []problem.Advice {
	step := problem.Advice{Command: encryption.Step(env, s.Next)}
	switch {
	case s.Run != nil:
		return []problem.Advice{problem.Sayf("wait for the run in progress.")}
	case s.RestartOrder != nil && s.Alerts == nil:
		return []problem.Advice{encryption.Restart(s.RestartOrder), step}
	case s.Advice != nil:
		return append(slices.Clip(s.Advice), step)
	}
	return []problem.Advice{nextStep(env, s)}
}

func nextStep(env *cli.Env, s *encrypt.Status) problem.Advice {
	hasConfig, distribution := env.Has("encryption-config"), s.Distribution
	isOff := s.Enabled != nil && !*s.Enabled
	isAway := func(server encrypt.Server) bool {
		return server.State == encrypt.ServerDown || server.State == encrypt.ServerUnreachable
	}
	inTrouble := len(s.Alerts)+len(s.Warnings) > 0 || slices.ContainsFunc(s.Servers, isAway)
	switch {
	case s.ServersAgree != nil && !*s.ServersAgree:
		return problem.Sayf("find out why the API servers differ, with --encryption-config for each one's copy; " +
			"restart none until you know that its file has every key")
	case !hasConfig && distribution.Procedure != "":
		return problem.Sayf("the key belongs to %s. To change it: %s.", distribution.Name, distribution.Procedure)
	case s.Next == "" && !isOff && inTrouble:
		return problem.Sayf("put right what is shown above, and start no rotation until then.")
	case !hasConfig && distribution.SSHFlags != "":
		flags := []string{"--ssh-sudo"}
		for _, file := range distribution.Files {
			flags = append(flags, "--encryption-config", "ssh://"+strings.Replace(file, ":", "", 1))
		}
		return problem.Advise("if you can log in to those machines", problem.Plugin("rotate-keys", flags...))
	case !hasConfig && !distribution.Auto:
		purpose, command := "see the stage and all keys", "status"
		if s.Next != "" {
			purpose, command = "take the next step", string(s.Next)
		} else if isOff {
			purpose, command = "turn encryption on", "enable"
		}
		return problem.Advise("the config cannot be found from here. To "+purpose+", put its path in for PATH",
			problem.Plugin(command, "--encryption-config", "PATH"))
	case s.Next == encrypt.CommandEnable:
		return problem.Advise("to finish turning encryption on (disable finishes turning it off)",
			problem.Plugin("enable"))
	case s.Next != "":
		return problem.Advice{Command: encryption.Step(env, s.Next)}
	case isOff:
		return problem.Advise("to turn encryption on", problem.Plugin("enable"))
	case len(s.Keys) > 0 && strings.HasPrefix(string(s.Keys[0].Provider), "kms"):
		return problem.Advise("after the KMS rotates its key", encryption.Step(env, encrypt.CommandReencrypt))
	}
	return problem.Advise("to rotate the key", problem.Plugin("rotate-keys"))
}

// tables returns each table as its header followed by its rows.
func tables(s *encrypt.Status, showBackups bool) [][][]string {
	keys := [][]string{{"ACTIVE", "KEY TYPE", "NAME", "CREATED"}}
	for _, key := range s.Keys {
		active, created := " ", ""
		if key.Active {
			active = "*"
		}
		if !key.Created.IsZero() {
			created = key.Created.Format(time.RFC3339)
		}
		keys = append(keys, []string{active, string(key.Provider), key.Name, created})
	}
	servers := [][]string{{"API SERVER", "STATE", "CONFIG", "WRITE KEY", "KNOWN BY", "DETAIL"}}
	for _, v := range s.Servers {
		hash := shortHash(string(v.ConfigHash))
		servers = append(servers, []string{v.Name, string(v.State), hash, v.WriteKey, string(v.Evidence), v.Detail})
	}
	nodes := [][]string{{"NODE", "STAGE", "CONFIG"}}
	for _, node := range s.Nodes {
		nodes = append(nodes, []string{node.Name, string(node.Stage), shortHash(node.ConfigHash)})
	}
	stored := [][]string{{"STORED IN ETCD", "KEY TYPE", "KEY", "COUNT"}}
	for _, group := range s.Stored {
		name := group.Key
		if group.KeyID != "" {
			name += ", key ID hash " + shortHash(group.KeyID)
		}
		provider := cmp.Or(string(group.Provider), "unknown")
		stored = append(stored, []string{group.Resource, provider, name, strconv.Itoa(group.Count)})
	}
	backups := [][]string{encryption.BackupHeader}
	for _, backup := range s.Backups {
		backups = append(backups, encryption.BackupCells(backup))
	}
	if !showBackups {
		backups = nil
	}
	return [][][]string{keys, servers, nodes, stored, backups}
}

// agreement speaks of hashes only where the servers report them.
func agreement(servers []encrypt.Server) string {
	switch {
	case !slices.ContainsFunc(servers, func(s encrypt.Server) bool { return s.ConfigHash == "" }):
		return "all have the same config"
	case slices.ContainsFunc(servers, func(s encrypt.Server) bool { return s.Evidence != encrypt.ByHash }):
		return "no difference was seen; before Kubernetes 1.34 they do not say which config they have"
	}
	return "none has a config"
}

func shortHash(hash string) string {
	hash = strings.TrimPrefix(hash, "sha256:")
	return hash[:min(len(hash), 12)]
}

func threeWay(value *bool, yes, no, unknown string) string {
	switch {
	case value == nil:
		return unknown
	case *value:
		return yes
	}
	return no
}

// summary is the cluster's row among many.
func summary(s *encrypt.Status) string {
	summary := "encryption " + threeWay(s.Enabled, "on", "off", "unknown")
	if s.ActiveKey != "" {
		summary += ", key " + s.ActiveKey
	}
	return summary + threeWay(s.ServersAgree, "", ", servers differ", "") + ", stage " + string(s.Stage)
}

func printHistory(env *cli.Env, h *encrypt.History) error {
	if len(h.Runs) == 0 {
		if h.Error == "" {
			env.Linef("No rotation is recorded in this cluster.")
		}
		return nil
	}
	var rows [][]string
	for _, run := range h.Runs {
		result := "not verified"
		switch {
		case run.Refused:
			result = "refused"
		case run.Error != "":
			result = "failed"
		case run.Verified:
			result = "verified"
		}
		var active, retired []string
		for _, key := range run.Keys {
			if key.Active {
				active = append(active, key.Name)
			}
		}
		for _, key := range run.RetiredKeys {
			retired = append(retired, key.Name)
		}
		rows = append(rows, []string{
			run.FinishedAt.Format(time.RFC3339), run.Command, run.User, strings.Join(active, ","),
			strings.Join(retired, ","), fmt.Sprintf("%d/%d", run.Rewritten, run.Total), result,
		})
	}
	err := env.Table([]string{"FINISHED", "COMMAND", "USER", "WRITE KEY", "RETIRED", "REWRITTEN", "RESULT"}, rows)
	env.Linef("-o json also has the versions, the cluster's UID, the keys' fingerprints, " +
		"and how each run was verified or why it failed.")
	return err
}
