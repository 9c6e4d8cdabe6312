package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// EditKind is one way in which we change a config.
type EditKind int

// A rotation adds a key that only reads, promotes it, and retires the others. Turning
// encryption on and off goes the same way, so that no server meets data that it cannot read.
const (
	AddKey EditKind = iota
	Promote
	Retire
	AddFirstKey
	PromoteFirstKey
	AddIdentity
	PromoteIdentity
	RetireAll
	// Mark changes the bytes and not the meaning.
	Mark
	// AddReadKeys puts back the keys that a recovery found, and TakeBack removes those that were wrong guesses.
	AddReadKeys
	TakeBack
)

// Stage is the one that the edit leads to.
func (k EditKind) Stage() config.Stage {
	switch k {
	case AddKey, AddFirstKey, AddIdentity:
		return config.StagePrepare
	case Retire, RetireAll:
		return config.StageFinished
	}
	return config.StageRotate
}

// Command is the one that finishes the edit after an interruption.
func (k EditKind) Command() Command {
	for _, command := range []Command{Prepare, Rotate, Enable, Disable} {
		if slices.Contains(editsOf[command], k) {
			return command
		}
	}
	return Reencrypt
}

// Edit describes a change of the config.
type Edit struct {
	Kind EditKind
	// Key is the one to add or promote. What is empty is generated, or read from the config.
	Key config.Key
	// Supplied gives a new key the user's bytes.
	Supplied bool
	// Like is what an interrupted run made of the config, with the key that it generated.
	Like *config.Config
}

// Editor returns the version that an edit leads to, which is the same one if the edit is already made.
type Editor func(Version, Edit) (Version, error)

// FileEditor edits a config's text. newMint supplies random keys.
func FileEditor(g Goal, asJSON bool, newMint func(config.Layout) config.Mint) Editor {
	return func(from Version, edit Edit) (Version, error) {
		mint, resources := newMint(from.Layout).With(edit.Key.Name, ""), g.Resources
		if edit.Like != nil {
			mint = edit.Like.Replay(from.File, edit.Key.Name)
			if resources == nil {
				resources = edit.Like.Layout.Patterns()
			}
		} else if edit.Supplied {
			mint = mint.With("", g.NewKeySecret)
		}
		edited, err := edit.apply(from.File.Unmarked(), mint, resources, asJSON)
		if err != nil || edited.Hash() == from.Unmarked {
			return from, err
		}
		return VersionOf(edited), nil
	}
}

func (e Edit) apply(
	file *config.Config, mint config.Mint, resources []schema.GroupResource, asJSON bool,
) (*config.Config, error) {
	switch e.Kind {
	case AddKey:
		return file.AddKey(e.Key.Provider, mint)
	case AddFirstKey:
		return file.AddFirstKey(resources, cmp.Or(e.Key.Provider, config.AESCBC), mint, asJSON)
	case AddIdentity:
		return file.AddIdentity()
	case Retire, RetireAll:
		return file.Retire(e.Kind == RetireAll)
	case Mark:
		return file.Mark()
	}
	return file.Promote(func(index int, entry config.Entry) (config.Key, bool) {
		switch {
		case e.Kind == PromoteIdentity:
			return config.Plaintext, slices.Contains(entry.Keys, config.Plaintext)
		case e.Kind == PromoteFirstKey:
			key, ok := entry.FirstKey()
			asked := slices.ContainsFunc(resources,
				func(r schema.GroupResource) bool { return slices.Contains(file.Layout.Governing(r), index) })
			return key, ok && (asked || key.Name == e.Key.Name)
		case e.Key.Name == "":
			return entry.Prepared()
		}
		found := matching(entry.Keys, e.Key)
		if len(found) != 1 {
			return config.Key{}, false
		}
		return found[0], true
	})
}

// matching returns the keys of that name and, if one is given, that provider.
func matching(keys []config.Key, want config.Key) []config.Key {
	return filter(keys, func(k config.Key) bool { return isKey(k) && apiservers.Includes([]config.Key{k}, want) })
}

func isKey(k config.Key) bool { return k != config.Plaintext }

// Change is an edit with the versions before and after it.
type Change struct {
	Edit     Edit
	From, To Version
	// Copy is the ID of the one copy to change. Without it, all are.
	Copy string
}

// IsFor reports whether the change is meant for a copy.
func (c Change) IsFor(target Copy) bool { return c.Copy == "" || c.Copy == target.ID }

// Added returns the keys that the change brings.
func (c Change) Added() []config.Key { return filter(c.To.Layout.Lacking(c.From.Layout), isKey) }

// Removed returns the keys that some entry loses.
func (c Change) Removed() []config.Key { return c.From.Layout.Lacking(c.To.Layout) }

// Retired returns those of the Removed keys whose bytes the config no longer has, in any entry and by any name.
func (c Change) Retired() []config.Key {
	return filter(c.Removed(), func(key config.Key) bool {
		return c.From.File == nil || !slices.ContainsFunc(c.To.File.Materials(), c.removedBytes(key).SameBytes)
	})
}

// removedBytes looks at the entry that loses the key, since another may give its name to other bytes.
func (c Change) removedBytes(key config.Key) config.Material {
	for i, entry := range c.From.Layout {
		if j := slices.Index(entry.Keys, key); j >= 0 && !slices.Contains(c.To.Layout[i].Keys, key) {
			return c.From.File.MaterialsIn(i)[j]
		}
	}
	return config.Material{}
}

// StillWriting returns a key that this run took out of one entry, and that another still writes a resource with.
func (f Facts) StillWriting() (key config.Key, resource schema.GroupResource, found bool) {
	for _, edit := range f.Run.Edits {
		now := f.Copies[0].Version
		for i := 0; now.File != nil && edit.Edit.Kind == Retire && i < len(now.Layout); i++ {
			writer := now.File.MaterialsIn(i)[0]
			for _, key := range edit.Removed() {
				if key.Name == writer.Key.Name && edit.removedBytes(key).SameBytes(writer) {
					return key, now.Layout[i].Resources[0], true
				}
			}
		}
	}
	return key, resource, false
}

// Summary says what the change does, in the imperative.
func (c Change) Summary() string {
	switch kind := c.Edit.Kind; {
	case kind == Mark:
		return "add a harmless last line, to see that these API servers load this file"
	case kind == TakeBack:
		return "take out the keys that did not help"
	case kind == AddReadKeys:
		return fmt.Sprintf("add %s, for reading only", List(c.To.Layout.Lacking(c.From.Layout)))
	case kind == AddIdentity:
		return fmt.Sprintf("add %s, for reading only", config.Plaintext)
	case kind.Stage() == config.StagePrepare:
		return fmt.Sprintf("add %s, for reading only", List(c.Added()))
	case kind.Stage() == config.StageRotate:
		return "write with " + List(c.To.Layout.Writers())
	case c.Retired() == nil:
		return fmt.Sprintf("stop reading with %s, whose bytes stay in the config", List(c.Removed()))
	}
	return "retire " + List(c.Retired())
}

// List joins names for a message.
func List[T fmt.Stringer](items []T) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.String()
	}
	return strings.Join(names, ", ")
}
