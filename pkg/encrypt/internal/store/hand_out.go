package store

import (
	"context"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

func (s *Store) addJoining(address string) error {
	if s.supervisor != nil {
		return problem.Failf("--join is of no use under k3s or RKE2, which give the config to a server that joins")
	}
	l, err := location.Parse(address,
		location.Options{BackupDir: s.options.BackupDir, SSHSudo: s.options.SSHSudo, NodePods: s.pods})
	if err != nil || address == Auto {
		return problem.Failf("--join takes the file on the new node: ssh://HOST/PATH, or a path on this machine")
	}
	s.joining = append(s.joining, &configCopy{Location: l, Traits: location.TraitsOf(l)})
	return nil
}

func (s *Store) observeJoining(ctx context.Context, reread bool) (joining []rotation.Copy, err error) {
	for _, c := range s.joining {
		if reread {
			if err := s.read(ctx, c, true); err != nil {
				return nil, err
			}
		}
		joining = append(joining, c.observed())
	}
	return joining, nil
}

// HandOut writes one copy, with the list of recipients beside it.
func (s *Store) HandOut(ctx context.Context, a rotation.HandOut) (outcome rotation.Outcome, err error) {
	all := slices.Concat(s.copies, s.joining)
	c := all[slices.IndexFunc(all, func(c *configCopy) bool { return c.String() == a.To })]
	s.recipients.ExtendTo(c.Location)
	if err := s.Remember(ctx); err != nil {
		return outcome, err
	}
	err = s.replace(ctx, c, c.version.File, a.Version.File, &outcome)
	return outcome, err
}
