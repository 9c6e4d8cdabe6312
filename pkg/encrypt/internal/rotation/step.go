package rotation

import (
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// step is the work that is left: an edit, a rewrite, or a rewrite and then the edit that
// retires the old keys. With neither, the goal is reached once the servers have the config.
type step struct {
	change  *Change
	rewrite bool
	// note and warning explain a choice to the user.
	note, warning string
}

func (st step) pending() bool { return st.change != nil || st.rewrite }

// retiring reports whether the rewrite ends in the removal of a key.
func (st step) retiring() bool { return st.rewrite && st.change != nil }

func (s situation) nextStep() (step, error) {
	if unfinished := s.at.Unfinished; unfinished != nil {
		return step{change: unfinished, rewrite: unfinished.Removed() != nil}, nil
	}
	switch s.goal.Command {
	case Enable:
		key := config.Key{Provider: s.goal.Provider, Name: s.goal.NewKeyName}
		return s.firstOf(Edit{Kind: AddFirstKey, Key: key, Supplied: true}, s.at.promotion(PromoteFirstKey))
	case Disable:
		if s.at.Layout.Patterns() == nil && s.Run.Rewrite == nil {
			return step{}, nil
		}
		return s.firstOf(Edit{Kind: AddIdentity}, Edit{Kind: PromoteIdentity})
	case Rotate:
		if s.goal.Promote != "" {
			return s.promoteByName()
		}
	}
	if !s.at.Layout.Encrypts() {
		return step{}, problem.Refusef("the config writes plaintext: identity comes first").
			Then("to turn encryption on", Enable.run()).Then("to finish turning it off", Disable.run())
	}
	prepared := s.at.Phase == lock.Prepared
	switch command := s.goal.Command; {
	case command == Reencrypt && prepared:
		return step{}, OutOfOrder(s.at.Stage, Rotate)
	case command == Reencrypt:
		return s.finishing()
	case command == Rotate && prepared:
		return s.making(s.at.promotion(Promote))
	case command == Rotate && s.at.Next(s.Journal) == "":
		return step{}, OutOfOrder(s.at.Stage, Prepare)
	case command == Rotate:
		return step{}, nil
	}
	if err := s.checkNewKey(); err != nil {
		return step{}, err
	}
	switch {
	case s.goal.Command == RotateKeys:
		return s.rotateKeys()
	case prepared:
		return step{}, nil
	}
	return s.addingKey()
}

// OutOfOrder refuses a step that another must come before.
func OutOfOrder(stage config.Stage, first Command) error {
	return problem.Refusef("the rotation is at stage %s", stage).Then("first run", first.run())
}

func (s situation) making(edit Edit) (step, error) {
	if c := s.Run.Announced; c != nil && c.Edit == edit && c.From.Hash == s.at.Hash {
		return step{change: c}, nil
	}
	to, err := s.goal.Editor(s.at.Version, edit)
	if err != nil || to.Hash == s.at.Hash && s.at.Hash != "" {
		return step{}, err
	}
	change := &Change{Edit: edit, From: s.at.Version, To: to}
	if edit.Supplied && s.goal.NewKeySecret != "" {
		err = s.checkNeverRetired(to.File.Material(change.Added()[0]))
	}
	return step{change: change}, err
}

// firstOf returns the first edit that is still to be made, and after them all the rewrite.
func (s situation) firstOf(edits ...Edit) (step, error) {
	for _, edit := range edits {
		if st, err := s.making(edit); err != nil || st.pending() {
			return st, err
		}
	}
	if name, secret := s.goal.NewKeyName, s.goal.NewKeySecret; !s.isWanted(s.at.Layout.Writer()) && name+secret != "" {
		return step{}, problem.Refusef("the config already has the key %s, "+
			"which is not the one given", s.at.Layout.Writer()).
			Hintf("run this command without --key-file and --key-name, and then rotate-keys with them")
	}
	return s.finishing()
}

func (s situation) finishing() (st step, err error) {
	if s.Run.Proof != nil || s.onlyHandsOut() {
		return step{}, nil
	}
	for _, kind := range []EditKind{Retire, RetireAll} {
		if s.goal.makes(kind) {
			st, err = s.making(Edit{Kind: kind})
		}
	}
	st.rewrite = true
	return st, err
}

func (s situation) promoteByName() (step, error) {
	want := config.Key{Provider: s.goal.Provider, Name: s.goal.Promote}
	if len(matching(s.at.Layout.Keys(), want)) == 0 {
		// The name is left out, in case a key's bytes were passed for it.
		return step{}, problem.Failf("--key names no key of the config, which has %s", List(s.at.Layout.Keys()))
	}
	for _, entry := range s.at.Layout {
		if found := matching(entry.Keys, want); len(found) > 1 {
			return step{}, problem.Failf("--key could mean %s", List(found)).Hintf("add --provider")
		}
	}
	return s.making(Edit{Kind: Promote, Key: want})
}
