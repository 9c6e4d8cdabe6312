package serving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/gce"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/webhook"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
)

const (
	mirrorTimeout = 30 * time.Second
	// API servers learn of a changed caBundle through a watch.
	bundleDelay = 2 * time.Second
	// A rollback that fails loses the previous key, so it outlasts a restart of the API server.
	restoreTimeout = 2 * time.Minute
)

func writePermissions(p plan) (needs []kube.Permission) {
	if p.DryRun {
		return nil
	}
	for _, t := range p.targets {
		if t.needsWrite() {
			needs = append(needs, t.after.WritePermission())
		}
		for _, f := range filter(t.fronts, t.isBehind) {
			needs = append(needs, permission("patch", gce.Ingresses.GroupResource(), f.Object))
		}
		needs = append(needs, collect(distrusting(t), hook.Permission)...)
		for _, w := range t.workloads {
			if slices.Contains(t.restart, w.Ref) || p.RestartStale && w.Obstacle == "" {
				needs = append(needs, permission("patch", w.Resource.GroupResource(), w.NamespacedName))
			}
		}
	}
	return needs
}

// confirmCopies asks before a private key goes to a Secret that never held it.
func confirmCopies(p plan, report Report) error {
	var older []Secret
	for i, t := range p.targets {
		if t.isOlderCopy && t.needsWrite() {
			older = append(older, report.Secrets[i])
		}
	}
	switch {
	case len(older) == 0 || p.DryRun:
		return nil
	case p.ConfirmCopies == nil:
		return problem.Refusef("Secret %s/%s would get a private key that it does not hold, which nobody has confirmed",
			older[0].Namespace, older[0].Name)
	}
	return p.ConfirmCopies(older)
}

// checkBackup lets a run that replaces nothing pass, so that the same command can be run again.
func checkBackup(p plan) error {
	if p.Backup == "" || len(replaced(p)) == 0 {
		return nil
	}
	if _, err := os.Lstat(p.Backup); !errors.Is(err, fs.ErrNotExist) {
		return problem.Failf("--backup %s: %w", p.Backup, cmp.Or(err, fs.ErrExist)).
			Hintf("a backup is never overwritten; name a new file")
	}
	if _, err := os.Stat(filepath.Dir(p.Backup)); err != nil {
		return fmt.Errorf("--backup: %w", err)
	}
	return nil
}

// writeBackup returns the file, if it wrote one.
func writeBackup(p plan, recipients agefile.Recipients) (string, error) {
	if p.Backup == "" || p.DryRun || len(replaced(p)) == 0 {
		return "", nil
	}
	err := recipients.Create(p.Backup, func(file io.Writer) error { return store.WriteBackup(file, replaced(p)) })
	if err != nil {
		return "", fmt.Errorf("writing the backup, before any change: %w", err)
	}
	return p.Backup, nil
}

// store writes the caBundles and then the Secrets. With an error, the facts tell how far it got.
func (s *session) store(ctx context.Context, f facts) (facts, error) {
	var delay time.Duration
	for i, o := range f.outcomes {
		for _, h := range distrusting(o.target) {
			// A copy may have had the same root added.
			if !s.DryRun && !h.Trusts(o.after.Chain, f.now) {
				if err := h.Add(ctx, s.clients, o.root); err != nil {
					return f, err
				}
				delay = bundleDelay
			}
			f.outcomes[i].rootAdded = true
		}
	}
	_ = retry.Sleep(ctx, delay)
	// The named Secret goes last: while it holds the old certificate, a rerun finds the copies.
	for i := range f.outcomes {
		o := &f.outcomes[(i+1)%len(f.outcomes)]
		if o.needsWrite() && !s.DryRun {
			if ctx.Err() != nil {
				return f, ctx.Err()
			}
			// An interrupt must neither leave a write in doubt, nor come between these two.
			ctx := context.WithoutCancel(ctx)
			stored, err := o.after.Write(ctx, s.clients)
			if err != nil {
				return f, err
			}
			o.after = stored
			if err := stored.HandBack(ctx, s.clients, o.before); err != nil {
				o.add(Warning, OtherWriter, "the next server-side apply of Secret %s, such as Helm 4's, "+
					"will need --force-conflicts: %v", o.name(), err)
			}
		}
		o.written = o.written || o.needsWrite()
	}
	return f, nil
}

// program pushes what does not pick the Secrets up by itself. It first waits for a copy's mirror,
// since a sync or a restart that came sooner would pick up the old certificate.
func (s *session) program(ctx context.Context, f facts) (_ facts, err error) {
	mirrors, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	for i := range f.outcomes {
		o := &f.outcomes[i]
		isMirrored := func(context.Context) (bool, error) {
			secret, err := store.Get(ctx, s.clients, o.name())
			done := err == nil && o.after.Leaf().Equal(secret.Leaf())
			if done {
				o.after = secret
			}
			return done, nil
		}
		isAwaited := o.mirroredBy != "" && !s.DryRun
		if isAwaited && wait.PollUntilContextCancel(mirrors, shortestPause, true, isMirrored) != nil {
			o.abandoned = true
			o.add(Problem, OtherWriter, "%s has not renewed this copy in %s", o.mirroredBy, mirrorTimeout)
			continue
		}
		for _, behind := range filter(o.fronts, o.isBehind) {
			if !s.DryRun {
				if err := gce.Nudge(ctx, s.clients, behind.Object); err != nil {
					return f, err
				}
			}
			o.nudged = append(o.nudged, behind.Object)
		}
		if *o, err = s.roll(ctx, *o, o.restart); err != nil {
			return f, err
		}
	}
	return f, ctx.Err()
}

func (s *session) roll(ctx context.Context, o outcome, workloads []workload.Ref) (outcome, error) {
	o.workloads = slices.Clone(o.workloads)
	for i, w := range o.workloads {
		if !slices.Contains(workloads, w.Ref) {
			continue
		}
		if !s.DryRun {
			if err := w.Roll(ctx, s.clients, o.identity()); err != nil {
				return o, err
			}
		}
		o.rolled, o.workloads[i].Rollout = append(slices.Clip(o.rolled), w.Ref), workload.UnderWay
	}
	return o, nil
}

// restore stores the previous certificates, and starts from the Secrets as they are now.
func (s *session) restore(ctx context.Context, failed facts) (_ facts, err error) {
	stored := make([]store.Secret, len(failed.outcomes))
	for i, o := range failed.outcomes {
		if stored[i], err = store.Get(ctx, s.clients, o.name()); err != nil {
			return failed, err
		}
	}
	return s.store(ctx, reversed(failed, stored))
}

// rollBack carries out the reverse of a run, and gives that a wait of its own.
func (s *session) rollBack(ctx context.Context, failed facts) (facts, error) {
	writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	f, err := s.restore(writing, failed)
	for err != nil && retry.Sleep(writing, time.Second) == nil {
		s.await(fmt.Sprintf("the previous certificate to be stored again (%v)", err))
		f, err = s.restore(writing, failed)
	}
	if err != nil {
		failed.outcomes[0].add(Problem, OtherWriter, "putting the previous certificate back failed: %v", err)
		return failed, nil
	}
	s.tell(f, nil)
	// A workload that we restarted has the new certificate until it restarts again, interrupt or not.
	if f, err = s.program(context.WithoutCancel(ctx), f); err != nil {
		return f, fmt.Errorf("the previous certificate is stored again, but: %w", err)
	}
	s.deadline = time.Time{}
	return s.watch(ctx, f), nil
}

// confirm reads again what others may have undone or begun during the wait.
func (s *session) confirm(ctx context.Context, f facts) (_ facts, err error) {
	var hooks []*webhook.Hook
	if slices.ContainsFunc(f.outcomes, func(o outcome) bool { return o.rootAdded }) {
		if hooks, _, err = webhook.Find(ctx, s.clients); err != nil {
			return f, err
		}
	}
	for i, o := range f.outcomes {
		if secret, err := store.Get(ctx, s.clients, o.name()); err != nil {
			o.addFor(Gap, Unlisted, "Secret %s could not be read again at the end", o.name())
		} else if !o.abandoned && !store.SameChain(secret.Chain, o.after.Chain) {
			o.overwritten = true
		}
		for _, h := range hooks {
			isSame := func(old hook) bool { return old.String() == h.String() && old.Host == h.Host }
			if slices.ContainsFunc(distrusting(o.target), isSame) && !h.Trusts(o.after.Chain, f.now) {
				o.add(Problem, Untrusted, "something took the new root out of the caBundle of %s again; "+
					"add it where that bundle comes from", h)
			}
		}
		f.outcomes[i] = o
	}
	if len(s.Files) == 0 {
		f.issuances, err = s.readIssuances(ctx, f.source, f.outcomes[0].after)
	}
	return f, err
}
