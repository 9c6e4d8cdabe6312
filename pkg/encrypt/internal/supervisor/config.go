package supervisor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

const (
	requestTimeout = 10 * time.Second
	// firstAnswer is how long a server that has never answered may take to, since some never do.
	firstAnswer = 30 * time.Second
	pollEvery   = time.Second
)

// Run is the command that is under way.
type Run struct {
	Goal      rotation.Goal
	Cluster   *rest.Config
	Clients   *kube.Clients
	TokenFile string
	// Ignore has the servers that the user says are gone.
	Ignore     []string
	CanRestart bool

	Now      func() time.Time
	Journal  func() lock.Journal
	Survey   func(context.Context) apiservers.Survey
	Progress func(activity string, done, total int)
}

// Config is the encryption config that a supervisor keeps, as it was last read.
type Config struct {
	address Address
	run     Run
	client  *client

	current  rotation.Version
	nodes    Nodes
	conflict error
	// answered and edited are set once the supervisor has answered, and changed the config, in this run.
	answered, edited bool
}

// NewConfig connects only at the first reading.
func NewConfig(address Address, run Run) *Config { return &Config{address: address, run: run} }

// Observe gives each server node as a copy. Unless told to reread it asks only for the Nodes,
// and keeps the last ones while the API is away, as it is during a restart.
func (c *Config) Observe(ctx context.Context, reread bool, into *rotation.Observation) error {
	if reread {
		if err := c.readPatiently(ctx); err != nil {
			return err
		}
	} else if nodes, _, err := ReadNodes(ctx, c.run.Clients); err == nil {
		c.nodes = nodes
	}
	journal := c.run.Journal()
	into.Copies, into.Conflict = c.copies(journal), cmp.Or(c.nodes.CheckRewrite(journal), c.conflict)
	if into.Conflict == nil && !c.edited && c.nodes.mayBeStale(c.current, journal) {
		into.Conflict = c.nodes.checkPublished(c.run.Survey(ctx))
	}
	return nil
}

func (c *Config) copies(journal lock.Journal) []rotation.Copy {
	if len(c.nodes) == 0 {
		return []rotation.Copy{{ID: c.address.String(), Path: c.address.String(), Version: c.current}}
	}
	ours := c.edited || journal.To == c.current.Hash
	var written time.Time
	if ours {
		written = journal.Edited
	} else if key, prepared := c.current.Layout.Prepared(); prepared {
		written, _ = key.Created()
	}
	order := c.nodes.RestartOrder(Node{Stage: c.current.Stage, Hash: c.current.Hash})
	copies := make([]rotation.Copy, len(c.nodes))
	for i, node := range c.nodes {
		// Beside a lone API server, no annotation is ever behind.
		missedEdit := node.EtcdOnly && ours && c.run.CanRestart && !slices.Contains(journal.Reloaded, node.Name)
		behind := missedEdit || slices.Contains(order, node.Name)
		copies[i] = rotation.Copy{
			ID: node.Name, Host: node.Name, Path: c.address.String(), Version: c.current, Written: written,
			NeedsRestart: behind, RestartsLast: !behind && node.joinedVia != "", EtcdOnly: node.EtcdOnly,
		}
	}
	return copies
}

// readPatiently waits for a server that is starting.
func (c *Config) readPatiently(ctx context.Context) error {
	patience := c.run.Goal.WaitTimeout
	if !c.answered {
		patience = min(patience, firstAnswer)
	}
	for deadline := time.Now().Add(patience); ; {
		err := c.read(ctx)
		mayRecover := starting(err) || c.answered && errors.Is(err, errNoReply)
		if !mayRecover || time.Now().After(deadline) {
			return err
		}
		c.run.Progress("Waiting for "+c.serverName()+" to answer", 0, 0)
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

func (c *Config) read(ctx context.Context) error {
	if c.client == nil {
		if err := c.connect(ctx); err != nil {
			return err
		}
	}
	stage, layout, err := c.client.status(ctx)
	if err != nil {
		return err
	}
	c.answered = true
	if stage == "" {
		c.current, c.nodes, c.conflict = rotation.Version{Stage: config.StageStart}, nil, nil
		return nil
	}
	nodes, _, err := ReadNodes(ctx, c.run.Clients)
	if err != nil {
		return err
	}
	hash, conflict := nodes.current(c.address, stage)
	c.nodes, c.conflict, c.current = nodes, conflict, rotation.Version{
		Hash:     hash,
		Unmarked: hash,
		Layout:   layout,
		Stage:    stage,
	}
	return nil
}

func (c *Config) connect(ctx context.Context) (err error) {
	c.nodes, _, err = ReadNodes(ctx, c.run.Clients)
	if err != nil {
		return err
	}
	token, err := loadToken(c.address.Program, c.run.TokenFile, c.nodes)
	cluster := rest.CopyConfig(c.run.Cluster)
	if err := cmp.Or(c.nodes.checkServes(c.address), err, rest.LoadTLSFiles(cluster)); err != nil {
		return err
	}
	c.client, err = connect(ctx, c.address, token, cluster.CAData, cmp.Or(cluster.Timeout, requestTimeout))
	return err
}

// serverName is the address, with the node's name where that is known.
func (c *Config) serverName() string {
	if node, found := c.nodes.at(c.address.host()); found {
		return c.address.String() + " (" + node.Name + ")"
	}
	return c.address.String()
}
