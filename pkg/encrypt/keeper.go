package encrypt

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

// keeper is whoever holds the config: copies that we edit, or a supervisor that we ask.
type keeper interface {
	// read returns the config. If one of the steps was interrupted, that is the config
	// before it, and the change that finishes it.
	read(ctx context.Context, steps []step) (state, *change, error)
	// checkWritable refuses a config that is not ours to change in these steps.
	checkWritable(steps []step) error
	plan(from state, st step) (change, error)
	apply(ctx context.Context, c change) (state, error)
	// holders are the places that must each be reloaded, in order.
	holders(ctx context.Context, current state) ([]holder, error)
}

// state is a version of the config.
type state struct {
	layout config.Layout
	hash   config.Hash
	stage  config.Stage
	// file is nil under a supervisor, which does not hand out the keys.
	file *config.Config
}

// change is a step's effect. Repeating a step is a change that is not pending.
type change struct {
	step     step
	from, to state
	pending  bool
}

// holder is a copy of the config, or a k3s or RKE2 node.
type holder struct {
	id, host, path string
	written        time.Time
	// needsRestart is set on a node that is known not to have the file yet.
	needsRestart bool
	// etcdOnly nodes run no API server.
	etcdOnly bool
}

// newKeeper returns nil if no location is given.
func newKeeper(s *session, cluster *rest.Config) (keeper, error) {
	locations := s.options.Config.Locations
	for _, location := range locations {
		address, supervised, err := supervisor.ParseAddress(location)
		switch {
		case err != nil:
			return nil, err
		case supervised && len(locations) > 1:
			return nil, errors.New("give a k3s:// or rke2:// location alone: one server passes the config on to the others")
		case supervised:
			return newSupervised(s, address)
		}
	}
	if len(locations) == 0 {
		return nil, nil
	}
	return newCopies(s, cluster)
}
