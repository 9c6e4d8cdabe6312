package rotation

import (
	"fmt"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// rotateKeys carries on from wherever the rotation stands. An unclear config may be before its rotation
// or after it, and a new key is right for both.
func (s situation) rotateKeys() (step, error) {
	switch {
	case s.at.Phase == lock.Prepared:
		return s.making(s.at.promotion(Promote))
	case s.Run.Proof == nil && (s.Run.Rewrite != nil || s.at.Phase == lock.Promoted):
		return s.finishing()
	}
	writer, chosen := s.oldestWriter(), s.goal.NewKeyName+s.goal.NewKeySecret != ""
	created, dated := s.at.Created(writer, s.Journal)
	age := s.Now.Sub(created)
	var note string
	switch key, resource, stillWrites := s.StillWriting(); {
	case !s.isWanted(localWriter(s.at.Layout)):
		return s.addingKey()
	case stillWrites && !chosen:
		st, err := s.addingKey()
		st.note = fmt.Sprintf("%s still writes %s, so a second rotation follows.", key.Name, resource)
		return st, err
	case s.Run.Proof != nil:
		return step{}, nil
	case s.goal.NewKeySecret != "":
		note = fmt.Sprintf("The write key %s already has the bytes of --key-file, so no new rotation starts.",
			localWriter(s.at.Layout).Name)
	case dated && age < -config.ClockSlack:
		st, err := s.addingKey()
		st.warning = fmt.Sprintf("the name of the write key %s is dated in the future, "+
			"so its age is unknown and it is replaced", writer.Name)
		return st, err
	case dated && max(0, age) < s.goal.MinKeyAge:
		note = notDue(writer.Name, age)
	default:
		return s.addingKey()
	}
	// Old keys that an earlier run was told to keep may still have to go.
	st, err := s.finishing()
	st.rewrite, st.note = st.change != nil, note
	return st, err
}

func notDue(name string, age time.Duration) string {
	return fmt.Sprintf("The write key %s is %s old, under --min-key-age, so no new rotation starts.",
		name, max(0, age).Round(time.Second))
}

// SeemsNotDue tells from the journal alone, before any copy is read, that rotate-keys will find nothing to do.
func SeemsNotDue(g Goal, j lock.Journal, now time.Time) bool {
	settled := j.IsSettled() && j.LeftEncrypted()
	return g.Command == RotateKeys && g.NewKeyName+g.NewKeySecret == "" && settled && now.Sub(j.Added.At) < g.MinKeyAge
}

// localWriter is the write key that a rotation replaces. It is the zero Key if only a KMS writes.
func localWriter(layout config.Layout) config.Key {
	for _, key := range append([]config.Key{layout.Writer()}, layout.Writers()...) {
		if key.Provider.IsLocal() {
			return key
		}
	}
	return config.Key{}
}

// oldestWriter is the local write key that says whether a rotation is due. One of unknown age is the oldest.
func (s situation) oldestWriter() config.Key {
	oldest := localWriter(s.at.Layout)
	for _, key := range s.at.Layout.Writers() {
		created, _ := s.at.Created(key, s.Journal)
		if since, _ := s.at.Created(oldest, s.Journal); key.Provider.IsLocal() && created.Before(since) {
			oldest = key
		}
	}
	return oldest
}

// checkNeverRetired refuses a supplied key that this cluster has left behind: it is no new key.
func (s situation) checkNeverRetired(supplied config.Material) error {
	for _, key := range s.at.Layout.Writers() {
		if s.at.File.Material(key).SameBytes(supplied) {
			return nil
		}
	}
	const makeOne = "a rotation needs a new key; make one with"
	newKey := problem.Shell("head", "-c", "32", "/dev/urandom").Pipe(problem.Shell("base64"))
	for _, record := range s.History {
		for _, key := range record.RetiredKeys {
			if key.Fingerprint == supplied.Fingerprint() {
				return problem.Refusef("--key-file has the bytes of the key %s, which was retired on %s",
					key.Name, record.FinishedAt.Format(time.DateOnly)).Then(makeOne, newKey)
			}
		}
	}
	for _, entry := range s.at.Layout {
		for _, key := range entry.OldKeys() {
			if entry.Writer() != config.Plaintext && s.at.File.Material(key).SameBytes(supplied) {
				return problem.Refusef("--key-file has the bytes of the key %s, "+
					"which the config already has", key.Name).
					Then("to write with that key", Rotate.run("--key", key.Name)).
					Then(makeOne, newKey)
			}
		}
	}
	return nil
}

// isWanted reports whether a key has the name and the bytes that the user gave, if any.
func (s situation) isWanted(key config.Key) bool {
	name, secret := s.goal.NewKeyName, s.goal.NewKeySecret
	return (name == "" || name == key.Name) && (secret == "" || s.at.File != nil && s.at.File.HasSecret(key, secret))
}

// LacksWantedKey reports whether rotate-keys has yet to end on the name or the bytes that the user gave.
// The single steps would not get there: the key that they promote may be the one that only frees the name.
func LacksWantedKey(g Goal, at Position) bool {
	s := situation{goal: g, at: at}
	return g.Command == RotateKeys && at.Layout != nil && !s.isWanted(localWriter(s.at.Layout))
}

func (s situation) checkNewKey() error {
	if localWriter(s.at.Layout) == (config.Key{}) {
		return problem.Refusef("the config writes with the KMS provider %s, "+
			"whose key is not in it", s.at.Layout.Writer().Name).
			Then("rotate the key in the KMS, then move the objects to it, "+
				"which also retires any local key", Reencrypt.run())
	}
	if s.at.Phase != lock.Prepared {
		return nil
	}
	prepared, _ := s.at.Layout.Prepared()
	if named := matching(s.at.Layout.Keys(), config.Key{Name: s.at.prepared}); named != nil {
		prepared = named[0]
	}
	if s.goal.Provider != "" && s.goal.Provider != prepared.Provider ||
		s.goal.Command == Prepare && !s.isWanted(prepared) {
		return problem.Refusef("the key %s is already prepared", prepared).
			Then("finish that rotation first", Rotate.run())
	}
	return nil
}

func (s situation) addingKey() (step, error) {
	name := s.goal.NewKeyName
	if name == "" || len(matching(s.at.Layout.Keys(), config.Key{Name: name})) == 0 {
		return s.making(Edit{Kind: AddKey, Key: config.Key{Provider: s.goal.Provider, Name: name}, Supplied: true})
	}
	if s.goal.Command != RotateKeys || s.goal.KeepOldKeys {
		return step{}, problem.Refusef("the config already has a key named %s, "+
			"and one name must never stand for two keys", name).
			Hintf("rotate-keys without --keep-old-keys frees the name first, by way of a generated one")
	}
	st, err := s.making(Edit{Kind: AddKey, Key: config.Key{Provider: s.goal.Provider}})
	st.note = fmt.Sprintf("The name %s is taken, so a first rotation frees it and a second ends on it.", name)
	return st, err
}
