package status

import (
	"cmp"
	"context"
	"strconv"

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
		Value: s,
		Print: func() error { return printSnapshot(env, s) },
		Close: func() error {
			if j.strict {
				return j.verdict(len(s.Problems) + len(s.NotChecked))
			}
			return j.verdict(len(s.Problems))
		},
	}, err
}

func printSnapshot(env *cli.Env, s *encrypt.SnapshotStatus) error {
	if s.Error != "" {
		return nil
	}
	env.Linef("Snapshot of cluster %s", cmp.Or(s.ClusterUID, "unknown"))
	column, opener := "OPENS", "The keys that were found open"
	if s.WithConfig {
		column, opener = "THE CONFIG OPENS THEM", "The config opens"
	}
	var rows [][]string
	underKMS := false
	for _, group := range s.Stored {
		opens := group.Outcome.Answer()
		if group.Source != "" {
			opens += "; the key is in " + group.Source
		}
		rows = append(rows,
			[]string{group.Resource, string(group.Provider), group.Key, strconv.Itoa(group.Count), opens})
		underKMS = underKMS || group.Provider.IsKMS()
	}
	if rows == nil {
		env.Linef("It holds no Secret and nothing encrypted.")
	} else if err := env.Table([]string{"RESOURCE", "KEY TYPE", "KEY", "COUNT", column}, rows); err != nil {
		return err
	}
	for _, group := range s.Lingering {
		if group.Provider != "identity" {
			env.Linef("%d earlier values of %s are still in the file under %s; a restore does not need that key.",
				group.Count, group.Resource, group.Key)
		}
	}
	if s.Opens != nil && *s.Opens && !underKMS {
		env.Linef("%s every object.", opener)
	}
	if !s.Plaintext && s.Unjudged == 0 {
		env.Linef("No Secret was found in plaintext, in etcd's history and freed pages either.")
	}
	cli.PrintEach(env.Console, "Problem", s.Problems)
	cli.PrintEach(env.Console, "Not checked", s.NotChecked)
	if s.Next != nil {
		env.Next(s.Next...)
	}
	return nil
}
