package encrypt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
)

// copies keeps the config in files or Secrets that must stay byte-identical.
type copies struct {
	s   *session
	all []*configCopy
}

type configCopy struct {
	location.Location
	config   *config.Config
	written  time.Time
	realPath string
}

func newCopies(s *session, cluster *rest.Config) (keeper, error) {
	k, options := &copies{s: s}, s.options.Config
	for _, address := range options.Locations {
		l, err := location.Parse(address, location.Options{BackupDir: options.BackupDir, SSHSudo: options.SSHSudo, Encrypted: cluster, Holder: options.Cluster})
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(k.all, func(c *configCopy) bool { return c.String() == address }) {
			k.all = append(k.all, &configCopy{Location: l})
		}
	}
	return k, nil
}

func (k *copies) read(ctx context.Context, steps []step) (state, *change, error) {
	var versions []*config.Config
	for _, c := range k.all {
		mayBeMissing := slices.ContainsFunc(steps, func(st step) bool { return st.creates })
		if err := c.read(ctx, mayBeMissing); err != nil {
			return state{}, nil, err
		}
		if !slices.ContainsFunc(versions, func(v *config.Config) bool { return v.Hash() == c.config.Hash() }) {
			versions = append(versions, c.config)
		}
	}
	if len(versions) == 1 {
		return k.stateOf(versions[0]), nil, nil
	}
	if interrupted := k.explain(versions, steps); interrupted != nil {
		return interrupted.from, interrupted, nil
	}
	listed := make([]string, len(k.all))
	for i, c := range k.all {
		listed[i] = fmt.Sprintf("%s is %s", c, cmp.Or(c.config.Hash().Short(), "missing"))
	}
	differ := problem.Refusef("%w: %s", errCopiesDiffer, strings.Join(listed, ", "))
	if other := k.explain(versions, plainSteps()); other != nil {
		return other.from, nil, differ.Hintf("they differ as after an interrupted '%s': run that again to finish it", other.step.command)
	}
	return k.stateOf(versions[0]), nil, differ.Hintf("make them byte-identical, keeping every key that any of them has; 'status' shows what each server loaded")
}

var errCopiesDiffer = errors.New("the copies of the config differ")

func (c *configCopy) read(ctx context.Context, mayBeMissing bool) error {
	stored, err := c.Read(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist) && mayBeMissing:
		c.config = &config.Config{}
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return problem.Failf("%s does not exist", c).Hintf("give the API server's --encryption-provider-config; if it has none, run 'enable'")
	case err != nil:
		return fmt.Errorf("cannot read %s: %w", c, err)
	}
	c.written, c.realPath = stored.Written, stored.RealPath
	if c.config, err = config.Parse(stored.Data); err != nil {
		return fmt.Errorf("%s cannot be used: %w", c, err)
	}
	return nil
}

// explain finds the step whose edit turns one of two versions into the other, byte for byte.
func (k *copies) explain(versions []*config.Config, steps []step) *change {
	if len(versions) != 2 {
		return nil
	}
	for _, st := range steps {
		for i, before := range versions {
			after := versions[1-i]
			if c, err := k.planWith(k.stateOf(before), st, after.Replay(before)); err == nil && c.to.hash == after.Hash() {
				return &c
			}
		}
	}
	return nil
}

func (k *copies) stateOf(file *config.Config) state {
	st := state{layout: file.Layout, hash: file.Hash(), stage: file.Layout.Stage(), file: file}
	if st.stage == config.StagePrepare && st.hash == k.s.journal.Chosen {
		st.stage = config.StageRotate
	}
	return st
}

func (k *copies) checkWritable([]step) error {
	for _, c := range k.all {
		for _, path := range []string{c.Path(), c.realPath} {
			if err := location.CheckWritable(c, path, k.s.options.Config.AllowManaged); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k *copies) plan(from state, st step) (change, error) {
	return k.planWith(from, st, config.NewMint(k.s.now(), from.layout))
}

func (k *copies) planWith(from state, st step, mint config.Mint) (change, error) {
	c := change{step: st, from: from, to: from}
	if done, err := st.check(from); done || err != nil {
		return c, err
	}
	edited, err := st.edit(from.file, mint)
	if err != nil {
		return c, err
	}
	c.to, c.pending = k.stateOf(edited), edited.Hash() != from.hash
	return c, nil
}

func (k *copies) apply(ctx context.Context, c change) (state, error) {
	for _, one := range k.all {
		if one.config.Hash() == c.to.hash {
			continue
		}
		if err := k.s.renew(ctx); err != nil {
			return c.from, err
		}
		k.s.progress("Writing "+one.String(), 0, 0)
		backup, err := one.Replace(ctx, c.from.file.Bytes(), c.to.file.Bytes())
		if backup != "" {
			k.s.report.Backups = append(k.s.report.Backups, backup)
		}
		if err != nil && !errors.Is(err, location.ErrChanged) {
			return c.from, problem.Failf("writing %s: %w", one, err).Hintf("nothing is lost: once that is mended, the same command finishes the step")
		}
		// Reading back also passes a file that was just written under another of its names.
		if err := one.read(ctx, false); err != nil {
			return c.from, err
		}
		if one.config.Hash() != c.to.hash {
			return c.from, problem.Refusef("%s: %w", one, location.ErrChanged).Hintf("find out who else edits it, then run the same command again")
		}
	}
	return c.to, nil
}

func (k *copies) holders(_ context.Context, current state) ([]holder, error) {
	var holders []holder
	for _, c := range k.all {
		h := holder{id: c.String(), host: c.Host(), path: c.Path()}
		if c.config.Hash() == current.hash {
			h.written = c.written
		}
		holders = append(holders, h)
	}
	return holders, nil
}
