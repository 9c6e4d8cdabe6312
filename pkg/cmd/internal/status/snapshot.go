package status

import (
	"cmp"
	"context"
	"strconv"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
)

func (j *job) readSnapshot(ctx context.Context, env *cli.Env) (cli.Result, error) {
	options, err := j.Complete(env, true)
	if err != nil {
		return failure(env, "", err)
	}
	// Only a config that is reached through the cluster needs it, and that then says so.
	cluster, _ := env.Cluster()
	s, err := encrypt.ReadSnapshot(ctx, cluster, options, j.snapshot)
	return cli.Result{
		Value: s, Print: func() error { return printSnapshot(env, s) }, Close: func() error { return j.verdict(len(s.Problems)) },
	}, err
}

func printSnapshot(env *cli.Env, s *encrypt.SnapshotStatus) error {
	if s.Error != "" {
		return nil
	}
	env.Linef("Snapshot of cluster %s", cmp.Or(s.ClusterUID, "unknown"))
	var rows [][]string
	for _, group := range s.Stored {
		opens := group.Outcome.Answer()
		if group.Source != "" {
			opens += "; the key is in " + group.Source
		}
		rows = append(rows, []string{group.Resource, string(group.Provider), group.Key, strconv.Itoa(group.Count), opens})
	}
	if rows == nil {
		env.Linef("It holds no Secret and nothing encrypted.")
	} else if err := env.Table([]string{"RESOURCE", "KEY TYPE", "KEY", "COUNT", "THE CONFIG OPENS THEM"}, rows); err != nil {
		return err
	}
	for _, group := range s.Lingering {
		if group.Provider != "identity" {
			env.Linef("%d earlier values of %s are still in the file under %s; a restore does not need that key.",
				group.Count, group.Resource, group.Key)
		}
	}
	if !s.Plaintext {
		env.Linef("No Secret was found in plaintext, in etcd's history and freed pages either.")
	}
	cli.PrintEach(env.Console, "Problem", s.Problems)
	cli.PrintEach(env.Console, "Not checked", s.NotChecked)
	if s.Plaintext {
		env.Linef("%s", problem.Advise("To get plaintext out of etcd, see", problem.Help("recovery")))
	}
	switch {
	case s.Opens != nil && !*s.Opens:
		env.Next(problem.Advice{Command: problem.Plugin("recover", "--etcd-snapshot", s.Snapshot)})
	case s.NotChecked == nil:
		env.Linef("The config opens every object.")
	}
	return nil
}
