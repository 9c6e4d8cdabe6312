package encrypt

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Prepare adds a new key that only reads, provided that the servers use this config.
func Prepare(ctx context.Context, cluster *rest.Config, options Options) (*Report, error) {
	return run(ctx, cluster, options, CommandPrepare, func(ctx context.Context, s *session) error {
		return s.beginAndAdvance(ctx, prepareStep(config.Provider(options.Provider)))
	})
}

// Rotate makes the prepared key the write key, provided that every server can read with it.
func Rotate(ctx context.Context, cluster *rest.Config, options Options) (*Report, error) {
	return run(ctx, cluster, options, CommandRotate, func(ctx context.Context, s *session) error {
		if options.Key != "" {
			return s.beginAndAdvance(ctx, rotateToStep(options.Key, config.Provider(options.Provider)))
		}
		return s.beginAndAdvance(ctx, rotateStep())
	})
}

// Reencrypt rewrites every covered object and then retires the old keys. Without a
// config it only rewrites.
func Reencrypt(ctx context.Context, cluster *rest.Config, options Options) (*Report, error) {
	return run(ctx, cluster, options, CommandReencrypt, func(ctx context.Context, s *session) error {
		if s.keeper == nil {
			return s.rewriteWithoutConfig(ctx)
		}
		if len(options.Pass.Resources) > 0 {
			return problem.Failf("--resources is for a run without a config").Hintf("with one, every resource that it names is rewritten")
		}
		retire := retireStep()
		if err := s.begin(ctx, !options.Pass.KeepOldKeys && !options.Pass.narrowed(), retire); err != nil {
			return err
		}
		if _, err := retire.check(s.state); err != nil {
			return err
		}
		if err := s.preflightPass(ctx, s.state.layout); err != nil {
			return err
		}
		return s.reencrypt(ctx, retire, options.Pass.KeepOldKeys)
	})
}

// RotateKeys runs all three steps, from wherever the rotation stands.
func RotateKeys(ctx context.Context, cluster *rest.Config, options Options) (*Report, error) {
	return run(ctx, cluster, options, CommandRotateKeys, func(ctx context.Context, s *session) error {
		prepare, rotate, retire := prepareStep(config.Provider(options.Provider)), rotateStep(), retireStep()
		if err := s.begin(ctx, true, prepare, rotate, retire); err != nil {
			return err
		}
		if err := s.preflightPass(ctx, s.state.layout); err != nil {
			return err
		}
		var err error
		switch {
		case s.interrupted != nil, s.state.stage == config.StagePrepare, s.startsRotation():
			err = s.advance(ctx, prepare, rotate)
		default:
			err = s.settle(ctx)
		}
		if err != nil {
			return err
		}
		return s.reencrypt(ctx, retire, options.Pass.KeepOldKeys)
	})
}

// startsRotation decides between a new key and finishing with the present one.
func (s *session) startsRotation() bool {
	writer := s.state.layout.Writer()
	created, generated := writer.Created()
	// A hand-made config with several keys may be before its rotation or after it. A new key is right for both.
	deliberate := generated || writer.Provider.IsKMS() || s.journal.To == s.state.hash || s.state.file == nil
	if s.state.stage == config.StageActive || s.state.stage == config.StageRotate && deliberate && s.journal.Rewritten != s.state.hash {
		return false
	}
	if age := max(0, s.now().Sub(created)); generated && age < s.options.MinKeyAge {
		s.observer.notef("The write key %s is %s old, under --min-key-age, so no new rotation starts.", writer.Name, age.Round(time.Second))
		return false
	}
	return true
}

// Enable turns encryption on, from no config or one that writes plaintext, and encrypts
// what is stored. It retires nothing.
func Enable(ctx context.Context, cluster *rest.Config, options Options) (*Report, error) {
	return run(ctx, cluster, options, CommandEnable, func(ctx context.Context, s *session) error {
		patterns, err := s.requestedPatterns(ctx)
		if err != nil {
			return err
		}
		asJSON := slices.ContainsFunc(options.Config.Locations, func(l string) bool { return strings.HasSuffix(l, ".json") })
		steps := enableSteps(patterns, config.Provider(options.Provider), asJSON)
		if err := s.begin(ctx, true, steps...); err != nil {
			return err
		}
		first, err := s.keeper.plan(s.state, steps[0])
		if err != nil {
			return err
		}
		if err := s.preflightPass(ctx, first.to.layout); err != nil {
			return err
		}
		if err := s.advance(ctx, steps...); err != nil {
			return err
		}
		return s.reencrypt(ctx, retireStep(), true)
	})
}

// Disable stores every object as plaintext, and then retires the local keys.
func Disable(ctx context.Context, cluster *rest.Config, options Options) (*Report, error) {
	return run(ctx, cluster, options, CommandDisable, func(ctx context.Context, s *session) error {
		steps := disableSteps()
		if err := s.begin(ctx, true, steps...); err != nil {
			return err
		}
		if s.state.layout.Patterns() == nil {
			return s.settle(ctx)
		}
		if err := s.preflightPass(ctx, s.state.layout); err != nil {
			return err
		}
		if options.Confirm != nil && !options.DryRun {
			question := "Store all " + list(s.state.layout.Patterns()) + " of " + cluster.Host + " unencrypted?"
			if err := options.Confirm(ctx, question); err != nil {
				return err
			}
		}
		if err := s.advance(ctx, steps[:2]...); err != nil {
			return err
		}
		return s.reencrypt(ctx, steps[2], options.Pass.KeepOldKeys)
	})
}
