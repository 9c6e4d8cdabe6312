package encrypt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// step is one edit of the config. There are three kinds, named by the stage that they
// lead to: add a reader, make it the writer, and remove readers.
type step struct {
	command Command
	stage   config.Stage
	// creates is set on the one step that can start from no config.
	creates bool
	// check refuses the step out of order, or reports that it has been made.
	check func(state) (done bool, err error)
	edit  func(*config.Config, config.Mint) (*config.Config, error)
}

func (st step) is(other step) bool { return st.command == other.command && st.stage == other.stage }

func anyOrder(state) (bool, error) { return false, nil }

func outOfOrder(current state, first Command) error {
	return problem.Refusef("the rotation is at stage %s", current.stage).Hintf("run 'kubectl secrets %s' first", first)
}

func notEncrypting() error {
	return problem.Refusef("the config writes plaintext: identity comes first").
		Hintf("run 'kubectl secrets enable' to turn encryption on, or 'kubectl secrets disable' to finish turning it off")
}

func prepareStep(provider config.Provider) step {
	return step{
		command: CommandPrepare, stage: config.StagePrepare,
		check: func(current state) (bool, error) {
			prepared, named := current.layout.Prepared()
			switch {
			case !current.layout.Encrypts():
				return false, notEncrypting()
			case current.stage == config.StagePrepare && named && provider != "" && provider != prepared.Provider:
				return false, problem.Refusef("the key %s is already prepared", prepared).Hintf("finish that rotation with 'kubectl secrets rotate' first")
			case !slices.ContainsFunc(current.layout.Writers(), func(k config.Key) bool { return k.Provider.IsLocal() }):
				return false, problem.Refusef("the config writes with the KMS provider %s, whose key is not in it", current.layout.Writer().Name).
					Hintf("rotate the key in the KMS, then run 'kubectl secrets reencrypt'")
			}
			return current.stage == config.StagePrepare, nil
		},
		edit: func(c *config.Config, mint config.Mint) (*config.Config, error) { return c.AddKey(provider, mint) },
	}
}

func rotateStep() step {
	return step{
		command: CommandRotate, stage: config.StageRotate,
		check: func(current state) (bool, error) {
			switch {
			case !current.layout.Encrypts():
				return false, notEncrypting()
			case current.stage == config.StageStart, current.stage == config.StageFinished:
				return false, outOfOrder(current, CommandPrepare)
			}
			return current.stage != config.StagePrepare, nil
		},
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) {
			return c.Promote(func(_ int, entry config.Entry) (config.Key, bool) { return entry.Prepared() })
		},
	}
}

// rotateToStep promotes a key by name, wherever the rotation stands.
func rotateToStep(name string, provider config.Provider) step {
	candidates := func(keys []config.Key) []config.Key {
		return slices.DeleteFunc(slices.Clone(keys), func(k config.Key) bool {
			return k == config.Plaintext || k.Name != name || provider != "" && k.Provider != provider
		})
	}
	return step{
		command: CommandRotate, stage: config.StageRotate,
		check: func(current state) (bool, error) {
			if len(candidates(current.layout.Keys())) == 0 {
				// The name is left out, in case a key's bytes were passed for it.
				return false, problem.Failf("--key names no key of the config, which has %s", list(current.layout.Keys()))
			}
			for _, entry := range current.layout {
				if found := candidates(entry.Keys); len(found) > 1 {
					return false, problem.Failf("--key could mean %s", list(found)).Hintf("add --provider")
				}
			}
			return false, nil
		},
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) {
			return c.Promote(func(_ int, entry config.Entry) (config.Key, bool) {
				found := candidates(entry.Keys)
				return cmp.Or(found...), len(found) == 1
			})
		},
	}
}

func retireStep() step {
	return step{
		command: CommandReencrypt, stage: config.StageFinished,
		check: func(current state) (bool, error) {
			switch {
			case !current.layout.Encrypts():
				return false, notEncrypting()
			case current.stage == config.StagePrepare:
				return false, outOfOrder(current, CommandRotate)
			}
			return false, nil
		},
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) { return c.Retire(false) },
	}
}

// enableSteps add a key behind identity and then promote it, so that no server meets
// data that it cannot read.
func enableSteps(resources []schema.GroupResource, provider config.Provider, asJSON bool) []step {
	return []step{{
		command: CommandEnable, stage: config.StagePrepare, creates: true, check: anyOrder,
		edit: func(c *config.Config, mint config.Mint) (*config.Config, error) {
			return c.AddFirstKey(resources, cmp.Or(provider, config.AESCBC), mint, asJSON)
		},
	}, {
		command: CommandEnable, stage: config.StageRotate, check: anyOrder,
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) {
			return c.Promote(func(index int, entry config.Entry) (config.Key, bool) {
				key, ok := entry.FirstKey()
				return key, ok && slices.ContainsFunc(resources, func(r schema.GroupResource) bool { return slices.Contains(c.Layout.Governing(r), index) })
			})
		},
	}}
}

func disableSteps() []step {
	return []step{{
		command: CommandDisable, stage: config.StagePrepare, check: anyOrder,
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) { return c.AddIdentity() },
	}, {
		command: CommandDisable, stage: config.StageRotate, check: anyOrder,
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) {
			return c.Promote(func(_ int, entry config.Entry) (config.Key, bool) {
				return config.Plaintext, slices.Contains(entry.Keys, config.Plaintext)
			})
		},
	}, {
		command: CommandDisable, stage: config.StageFinished, check: anyOrder,
		edit: func(c *config.Config, _ config.Mint) (*config.Config, error) { return c.Retire(true) },
	}}
}

// plainSteps are those by which copies that differ can be recognised as an interrupted run.
func plainSteps() []step {
	return slices.Concat([]step{
		prepareStep(""), prepareStep(config.AESCBC), prepareStep(config.AESGCM), prepareStep(config.Secretbox), rotateStep(), retireStep(),
	}, disableSteps())
}

// summary says what a change does, in the imperative.
func (c change) summary() string {
	switch c.step.stage {
	case config.StagePrepare:
		added := slices.DeleteFunc(c.to.layout.Lacking(c.from.layout), func(k config.Key) bool { return k == config.Plaintext })
		if len(added) == 0 {
			added = []config.Key{config.Plaintext}
		}
		return fmt.Sprintf("add %s, for reading only", list(added))
	case config.StageRotate:
		return "write with " + list(c.to.layout.Writers())
	}
	return "retire " + list(c.from.layout.Lacking(c.to.layout))
}

func list[T fmt.Stringer](items []T) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.String()
	}
	return strings.Join(names, ", ")
}
