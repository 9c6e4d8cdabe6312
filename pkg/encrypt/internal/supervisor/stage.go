package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// A stage shows on the Node just before it is saved to the datastore, and a restart in
// between would lose it. The supervisor itself allows a second for that.
const datastoreSave = 2 * time.Second

// Apply asks for the change's stage, waits for it, and returns the config as it then is. secrets
// is how many the cluster has. record must succeed before anything is asked for.
func (c *Config) Apply(
	ctx context.Context, change rotation.Change, secrets int, record func() error,
) (rotation.Version, error) {
	from, stage := change.From, change.To.Stage
	earlier, err := readFailures(ctx, c.run.Clients)
	if err != nil {
		return from, err
	}
	// This is the nearest that the supervisor comes to a precondition.
	if err := c.readPatiently(ctx); err != nil {
		return from, err
	}
	if err := cmp.Or(c.nodes.CheckRewrite(c.run.Journal()), c.conflict); err != nil {
		return from, err
	}
	finishedByItself := c.current.Stage == stage && from.Stage == config.StageActive
	if !finishedByItself && c.current.Hash != from.Hash {
		return from, problem.Refusef("the config of %s changed during this run", c.address).
			Hintf("run the same command again")
	}
	if err := record(); err != nil {
		return from, err
	}
	if !finishedByItself && c.current.Stage != config.StageActive {
		if err := c.request(ctx, stage); err != nil {
			return from, err
		}
	}
	if err := c.awaitStage(ctx, stage, secrets, earlier); err != nil {
		return from, err
	}
	// The supervisor reads its keys before its stage, so the answer that showed the stage may have had the old keys.
	if err := cmp.Or(retry.Sleep(ctx, datastoreSave), c.readPatiently(ctx)); err != nil {
		return from, err
	}
	c.edited = true
	return c.current, c.conflict
}

// request fails only if the supervisor has surely not begun.
func (c *Config) request(ctx context.Context, stage config.Stage) error {
	if stage == config.StageFinished {
		stage = config.StageActive
	}
	c.run.Progress(fmt.Sprintf("Asking %s for stage %s", c.serverName(), stage), 0, 0)
	err := c.client.begin(ctx, stage)
	// The server carries on after a client gives up, so silence is settled by the stage.
	if err == nil || errors.Is(err, errNoReply) {
		return nil
	}
	// Some releases rewrite the Secrets within the request. Their reply hides why that failed, but an Event says.
	if stage == config.StageActive && c.read(ctx) == nil && c.current.Stage == stage {
		return nil
	}
	return err
}

// awaitStage has no deadline while the supervisor's own rewrite is moving.
func (c *Config) awaitStage(ctx context.Context, stage config.Stage, secrets int, earlier failures) error {
	program, server := c.address.Program, c.serverName()
	for progress := newRewrite(secrets, time.Now()); ; {
		readErr := c.read(ctx)
		if readErr == nil && c.conflict == nil && c.current.Stage == stage {
			return nil
		}
		remedy := fmt.Sprintf("look at the log of %s, then run the same command again", server)
		if node, rewriting := c.nodes.rewriting(); rewriting && stage == config.StageFinished {
			server, progress = fmt.Sprintf("%s on %s", program, node.Name), c.follow(ctx, progress, node)
			remedy = fmt.Sprintf(
				"mend the cause, which is in the log of %s; restart it there, "+
					"which goes back to stage rotate with every key; then run the same command again",
				server,
			)
			c.run.Progress(fmt.Sprintf("Waiting for %s to go through the Secrets itself", server), progress.done,
				progress.total)
		} else {
			c.run.Progress(fmt.Sprintf("Waiting for %s to reach stage %s", server, stage), 0, 0)
		}
		// Without them, a failure shows as a stall.
		failures, _ := readFailures(ctx, c.run.Clients)
		if message, failed := failures.since(earlier); failed {
			return problem.Refusef("%s failed in its own rewrite of the Secrets, "+
				"and kept the old key: %s", server, message).
				Hintf("%s", remedy)
		}
		if stalled := time.Since(progress.moved); stalled > c.run.Goal.WaitTimeout {
			cause := cmp.Or(readErr, c.conflict, fmt.Errorf("it is at stage %s", c.current.Stage))
			return problem.Refusef("%s has stalled for %s: %w", server, stalled.Round(time.Second), cause).
				Hintf("%s", remedy)
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// follow reads the count of the node's own API server or, if that cannot be told, of them all.
func (c *Config) follow(ctx context.Context, progress rewrite, node Node) rewrite {
	survey, all := c.run.Survey(ctx), 0
	for _, server := range survey.Reached() {
		if server.Is(node.Name) {
			return progress.seeing(server.SecretUpdates, time.Now())
		}
		all += server.SecretUpdates
	}
	if !survey.Complete() {
		return progress
	}
	return progress.seeing(all, time.Now())
}

// LeftOver says what the last stage left undone that no annotation shows.
func (c *Config) LeftOver() (warnings []string) {
	program := c.address.Program
	if old := c.current.Layout[0].OldKeys(); c.current.Stage == config.StageFinished && len(old) > 0 {
		warnings = append(warnings,
			fmt.Sprintf("%s drops one key in each rotation, so its config still has %s", program, rotation.List(old)))
	}
	if etcdOnly := c.nodes.unwatched(); etcdOnly != nil && !c.run.CanRestart {
		warnings = append(
			warnings,
			fmt.Sprintf(
				"restart %s on %s after this command: in releases before March 2025, "+
					"a server that starts with a newer config than the etcd-only nodes have exits",
				program,
				strings.Join(etcdOnly, ", then "),
			),
		)
	}
	return warnings
}
