package encrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/supervisor"
)

const (
	supervisorTimeout = 10 * time.Second
	// A stage shows on the Node just before it is saved to the datastore, and a restart in
	// between would lose it. The supervisor itself allows a second for that.
	datastoreSave = 2 * time.Second
)

// supervised leaves the config to k3s or RKE2, and asks for each stage once our gates hold.
type supervised struct {
	s       *session
	address supervisor.Address
	token   supervisor.Token
	client  *supervisor.Client
	current state
}

func newSupervised(s *session, address supervisor.Address) (keeper, error) {
	token, err := supervisor.LoadToken(address.Program, s.options.Config.SupervisorTokenFile)
	return &supervised{s: s, address: address, token: token}, err
}

func (k *supervised) connect(ctx context.Context) (err error) {
	cluster := rest.CopyConfig(k.s.cluster)
	if err := rest.LoadTLSFiles(cluster); err != nil {
		return err
	}
	k.client, err = supervisor.Connect(ctx, k.address, k.token, cluster.CAData, cmp.Or(cluster.Timeout, supervisorTimeout))
	return err
}

func (k *supervised) read(ctx context.Context, _ []step) (state, *change, error) {
	if k.client == nil {
		if err := k.connect(ctx); err != nil {
			return state{}, nil, err
		}
	}
	status, err := k.client.Status(ctx)
	if err != nil {
		return state{}, nil, err
	}
	k.current = state{layout: status.Layout, stage: cmp.Or(status.Stage, config.StageStart)}
	if status.Stage == "" {
		return k.current, nil, nil
	}
	nodes, _, err := supervisor.ReadNodes(ctx, k.s.clients)
	if err != nil {
		return state{}, nil, err
	}
	switch ahead, found := nodes.Ahead(); {
	case !found:
		err = problem.Refusef("%w: the server nodes' encryption-config-hash annotations are missing, or differ within one stage", errCopiesDiffer).
			Hintf("check that the kubeconfig is for this cluster, and restart %s on each server so that it takes the datastore's config", k.address.Program)
	case ahead.Stage != status.Stage:
		err = problem.Refusef("%w: %s is at stage %s, but node %s is at %s", errCopiesDiffer, k.address, status.Stage, ahead.Name, ahead.Stage).
			Hintf("restart %s on %s, or address node %s", k.address.Program, cmp.Or(strings.Join(nodes.RestartOrder(ahead), ", then "), "that server"), ahead.Name).
			Hintf("the address must be one server's own, not a load balancer's")
	default:
		k.current.hash = ahead.Hash
	}
	return k.current, nil, err
}

// checkWritable refuses what the supervisor does in one request, with no gate in between.
func (k *supervised) checkWritable(steps []step) error {
	program, options := k.address.Program, k.s.options
	switch command := steps[0].command; {
	case command == CommandEnable, command == CommandDisable:
		return problem.Refusef("%s does this in one request, which cannot be checked midway", program).
			Hintf("run '%s secrets-encrypt %s' on one server, restart each server, then run '%s secrets-encrypt rotate-keys'", program, command, program)
	case !k.current.layout.Encrypts():
		return problem.Refusef("%s does not encrypt Secrets", k.address).Hintf("turn it on with --secrets-encryption and '%s secrets-encrypt enable'", program)
	case options.Provider == Provider(config.Secretbox) || slices.ContainsFunc(k.current.layout.Keys(), func(key config.Key) bool { return key.Provider == config.Secretbox }):
		return problem.Refusef("%s rotates secretbox keys only in one request, which cannot be checked midway", program).
			Hintf("run '%s secrets-encrypt rotate-keys' on one server, with --secrets-encryption-provider=secretbox set, then restart the others", program)
	case options.Key != "" || options.Provider != "" && options.Provider != Provider(config.AESCBC):
		return problem.Refusef("%s chooses the key and the provider itself", program).Hintf("leave out --key and --provider")
	}
	return nil
}

func (k *supervised) plan(from state, st step) (change, error) {
	c := change{step: st, from: from, to: from}
	if done, err := st.check(from); done || err != nil {
		return c, err
	}
	entry := from.layout[0]
	local := append([]config.Key{entry.Writer()}, entry.OldKeys()...)
	last := len(local) - 1
	switch st.stage {
	case config.StagePrepare:
		if from.stage == config.StageRotate || from.stage == config.StageActive {
			return c, outOfOrder(from, CommandReencrypt)
		}
		local = append(local, config.Key{Provider: config.AESCBC, Name: "aescbckey-" + k.s.now().UTC().Format(time.RFC3339)})
	case config.StageRotate:
		local = append(local[last:], local[:last]...)
	default:
		// Older releases would drop an only key.
		if last == 0 || from.stage != config.StageRotate && from.stage != config.StageActive {
			return c, nil
		}
		local = local[:last]
	}
	entry.Keys = slices.Concat(local, []config.Key{config.Plaintext})
	c.to, c.pending = state{layout: config.Layout{entry}, stage: st.stage}, true
	return c, nil
}

func (k *supervised) apply(ctx context.Context, c change) (state, error) {
	seen, err := supervisor.ReadPassEvents(ctx, k.s.clients)
	if err != nil {
		return c.from, err
	}
	// This is the nearest that the supervisor comes to a precondition.
	if fresh, _, err := k.read(ctx, nil); err != nil {
		return c.from, err
	} else if fresh.stage == c.to.stage && c.from.stage == config.StageActive {
		return fresh, nil
	} else if fresh.hash != c.from.hash {
		return c.from, problem.Refusef("the config of %s changed during this run", k.address).Hintf("run the same command again")
	}
	if err := k.s.renew(ctx); err != nil {
		return c.from, err
	}
	if k.current.stage != config.StageActive {
		request := c.to.stage
		if request == config.StageFinished {
			request = config.StageActive
		}
		// The server carries on after a client gives up, so silence is settled by the stage.
		if err := k.client.Begin(ctx, request); err != nil && !errors.Is(err, supervisor.ErrNoReply) {
			return c.from, err
		}
	}
	return k.awaitStage(ctx, c, seen)
}

// awaitStage has no deadline while Events show that the supervisor's own pass is moving.
func (k *supervised) awaitStage(ctx context.Context, c change, seen supervisor.PassEvents) (state, error) {
	activity := fmt.Sprintf("Waiting for %s to reach stage %s", k.address.Program, c.to.stage)
	k.s.progress(activity, 0, 0)
	retryHint := fmt.Sprintf("look at the log of %s; restart %s there, which undoes an unfinished stage, and run the same command again", k.address, k.address.Program)
	for moved := time.Now(); ; {
		current, _, readErr := k.read(ctx, nil)
		if readErr == nil && current.stage == c.to.stage {
			return current, retry.Sleep(ctx, datastoreSave)
		}
		if events, err := supervisor.ReadPassEvents(ctx, k.s.clients); err == nil {
			for _, event := range events.Since(seen) {
				if event.Reason == reasonError {
					return c.from, problem.Refusef("%s's own pass failed, and it kept the old key: %s", k.address.Program, event.Message).Hintf("%s", retryHint)
				}
				moved = time.Now()
				k.s.progress(activity+": "+event.Message, 0, 0)
			}
			seen = events
		}
		if stalled := time.Since(moved); stalled > k.s.options.Servers.WaitTimeout {
			cause := cmp.Or(readErr, fmt.Errorf("it is at stage %s", current.stage))
			return c.from, problem.Refusef("%s has stalled for %s: %w", k.address, stalled.Round(time.Second), cause).Hintf("%s", retryHint)
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return c.from, err
		}
	}
}

func (k *supervised) holders(ctx context.Context, current state) ([]holder, error) {
	nodes, _, err := supervisor.ReadNodes(ctx, k.s.clients)
	if err != nil {
		return nil, err
	}
	order := nodes.RestartOrder(supervisor.Node{Stage: current.stage, Hash: current.hash})
	var written time.Time
	if k.s.journal.To == current.hash {
		written = k.s.journal.Edited
	} else if key, prepared := current.layout.Prepared(); prepared {
		written, _ = key.Created()
	}
	holders := make([]holder, len(nodes))
	for i, node := range nodes {
		holders[i] = holder{
			id: node.Name, host: node.Name, path: k.address.String(), written: written,
			needsRestart: slices.Contains(order, node.Name), etcdOnly: node.EtcdOnly,
		}
	}
	return holders, nil
}
