package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// Position is where the rotation stands.
type Position struct {
	// Version is the config, or after an interrupted edit the one before it. Its Stage follows from Phase.
	Version
	Phase lock.Phase
	// prepared is the name of the key to promote, where the journal knows it.
	prepared string
	// Unfinished is the edit that an earlier run made on only some copies.
	Unfinished *Change
}

// Locate works out the position. With an error it still returns its best guess.
func Locate(g Goal, f Facts) (Position, error) {
	var positions []Position
	for _, v := range f.versions() {
		positions = append(positions, positionOf(v, f.Journal))
	}
	switch {
	case len(positions) == 0:
		return Position{}, f.Conflict
	case len(positions) == 1:
		return positions[0], f.Conflict
	}
	if change, found := interruptedEdit(g, f.Journal, positions); found {
		at := positionOf(change.From, f.Journal)
		at.Unfinished = &change
		return at, nil
	}
	return positions[0], copiesDiffer(f).
		Hintf("make them byte-identical, keeping every key that any of them has").
		Then("to see what each server loaded", problem.Plugin("status"))
}

// versions returns what the copies hold, each once.
func (f Facts) versions() (versions []Version) {
	for _, c := range f.Copies {
		if !slices.ContainsFunc(versions, func(v Version) bool { return v.Hash == c.Hash }) {
			versions = append(versions, c.Version)
		}
	}
	return versions
}

func copiesDiffer(f Facts) *problem.Error {
	listed := make([]string, len(f.Copies))
	for i, c := range f.Copies {
		listed[i] = fmt.Sprintf("%s is %s", c.ID, cmp.Or(c.Hash.Short(), "missing"))
	}
	return problem.Refusef("the copies of the config differ: %s", strings.Join(listed, ", "))
}

// positionOf takes the phase from the journal, and from the keys' names where that has none for this config.
func positionOf(v Version, j lock.Journal) Position {
	at := Position{Version: v, Phase: phaseByNames(v)}
	i := slices.IndexFunc(j.Phases, v.fits)
	switch {
	case i < 0 || !v.Layout.Encrypts() && j.Phases[i].Phase != lock.Prepared:
	case v.File == nil:
		// A supervisor knows its own stage, but not whether our rewrite has finished.
		if v.Stage == config.StageRotate && j.Phases[i].Phase == lock.Rewritten {
			at.Phase = lock.Rewritten
		}
	case j.Phases[i].Phase == lock.Prepared:
		at.Phase, at.Stage, at.prepared = lock.Prepared, config.StagePrepare, j.Phases[i].Prepared
	case j.Phases[i].Phase == lock.Promoted, j.Phases[i].Phase == lock.Rewritten && at.Phase != lock.Settled:
		at.Phase, at.Stage = j.Phases[i].Phase, config.StageRotate
	}
	return at
}

func phaseByNames(v Version) lock.Phase {
	_, generated := localWriter(v.Layout).Created()
	switch {
	case v.Stage == config.StagePrepare:
		return lock.Prepared
	case v.Stage == config.StageActive, v.Stage == config.StageRotate && (generated || v.File == nil):
		return lock.Promoted
	case v.Stage == config.StageRotate:
		return lock.Unclear
	}
	return lock.Settled
}

func (v Version) fits(record lock.PhaseRecord) bool {
	if record.Config != "" {
		return record.Config == v.Unmarked
	}
	now := v.phase(record.Phase, "")
	hasPrepared := record.Prepared == "" || matching(v.Layout.Keys(), config.Key{Name: record.Prepared}) != nil
	return hasPrepared && slices.Equal(now.Writers, record.Writers) &&
		all(now.Keys, func(key string) bool { return slices.Contains(record.Keys, key) })
}

func (v Version) phase(phase lock.Phase, prepared string) lock.PhaseRecord {
	spell := func(keys []config.Key) (spelt []string) {
		for _, key := range keys {
			spelt = append(spelt, key.Name+"/"+v.Fingerprint(key))
		}
		return spelt
	}
	return lock.PhaseRecord{
		Phase:    phase,
		Prepared: prepared,
		Writers:  spell(v.Layout.Writers()),
		Keys:     spell(v.Layout.Keys()),
	}
}

// interruptedEdit finds the edit that turns one of two versions into the other, byte for byte.
// Adding a key and removing it look alike, so the journal decides, then the command, then caution.
func interruptedEdit(g Goal, j lock.Journal, positions []Position) (Change, bool) {
	if len(positions) != 2 || g.diagnoses() {
		return Change{}, false
	}
	var found []Change
	for i, before := range positions {
		after := positions[1-i]
		if before.Unmarked == after.Unmarked && after.Hash != after.Unmarked {
			found = append(found, Change{Edit: Edit{Kind: Mark}, From: before.Version, To: after.Version})
		}
		for _, edit := range possibleEdits(g, j, before, after) {
			if to, err := g.Editor(before.Version, edit); err == nil && to.Hash == after.Hash {
				found = append(found, Change{Edit: edit, From: before.Version, To: after.Version})
			}
		}
	}
	for _, likely := range []func(Change) bool{
		func(c Change) bool { return c.To.Hash == j.To },
		func(c Change) bool { return g.makes(c.Edit.Kind) },
		func(c Change) bool { return c.Removed() == nil },
	} {
		if likelier := filter(found, likely); likelier != nil {
			found = likelier
		}
	}
	if len(found) == 0 {
		return Change{}, false
	}
	return found[0], true
}

// possibleEdits are those that a command could have made from before.
func possibleEdits(g Goal, j lock.Journal, before, after Position) []Edit {
	if after.Hash == "" {
		return nil
	}
	var edits []Edit
	for _, provider := range []config.Provider{"", config.AESCBC, config.AESGCM, config.Secretbox} {
		added := config.Key{Provider: provider, Name: after.prepared}
		if before.Phase != lock.Prepared && before.Layout.Encrypts() {
			edits = append(edits, Edit{Kind: AddKey, Key: added, Like: after.File})
		}
		edits = append(edits, Edit{Kind: AddFirstKey, Key: added, Like: after.File})
	}
	if before.Hash == "" {
		return edits
	}
	first := before.promotion(PromoteFirstKey)
	first.Like = after.File
	edits = append(edits, first, Edit{Kind: AddIdentity}, Edit{Kind: PromoteIdentity}, Edit{Kind: RetireAll})
	if before.Phase == lock.Prepared {
		edits = append(edits, before.promotion(Promote))
	} else {
		edits = append(edits, Edit{Kind: Retire})
	}
	for _, writer := range after.Layout.Writers() {
		if writer.Name == g.Promote || after.Hash == j.To {
			edits = append(edits, Edit{Kind: Promote, Key: writer})
		}
	}
	return edits
}

// promotion is the edit that promotes the prepared key.
func (p Position) promotion(kind EditKind) Edit {
	return Edit{Kind: kind, Key: config.Key{Name: p.prepared}}
}

// Next is the command that carries the rotation on, if any.
func (p Position) Next(j lock.Journal) Command {
	switch {
	case p.Unfinished != nil:
		return p.Unfinished.Edit.Kind.Command()
	case p.Stage == config.StagePrepare && len(p.Layout) > 0 && !p.Layout.Encrypts():
		if Command(j.Command) == Disable && j.To == p.Hash {
			return Disable
		}
		return Enable
	case p.Stage == config.StagePrepare:
		return Rotate
	case p.Stage == config.StageRotate, p.Stage == config.StageActive:
		return Reencrypt
	}
	return ""
}

// Created returns a key's age from its name or, for a name that the user chose, from the journal.
func (p Position) Created(key config.Key, j lock.Journal) (time.Time, bool) {
	if created, generated := key.Created(); generated || j.To != p.Hash || j.Added.Name != key.Name {
		return created, generated
	}
	return j.Added.At, true
}

func (s situation) journalWith(phase lock.Phase) lock.Journal {
	j := s.Journal
	j.Phases = []lock.PhaseRecord{s.at.phase(phase, "")}
	return j
}

// journalFor is what the journal must say before a change is written.
func (s situation) journalFor(c Change) lock.Journal {
	j := s.Journal
	j.KnownLoads, j.Address, j.Places = nil, s.Traits.Address, places(s.Copies)
	for _, server := range filter(s.Servers.Reached(), s.isKnown) {
		j.KnownLoads = append(j.KnownLoads, server.Loaded())
	}
	// A resumed edit keeps the rest, since servers may have loaded the first copies by now.
	if s.at.Unfinished != nil && j.To == c.To.Hash {
		return j
	}
	j.From, j.To, j.Stage, j.Marked = c.From.Hash, c.To.Hash, c.Edit.Kind.Stage(), c.Edit.Kind == Mark
	j.Command, j.Edited, j.LastLoad, j.Reloaded = string(s.goal.Command), s.Now, s.Servers.LastLoad(), nil
	if vault := s.vault(); vault != "" || s.goal.Command != Recover {
		j.Vault = vault
	}
	before := positionOf(c.From, s.Journal)
	after := c.To.phase(before.Phase, before.prepared)
	switch c.Edit.Kind {
	case AddKey, AddFirstKey:
		added := c.Added()[0].Name
		after, j.Added = c.To.phase(lock.Prepared, added), lock.AddedKey{
			Name:     added,
			At:       s.Now,
			Supplied: s.goal.NewKeySecret != "",
		}
	case Promote, PromoteFirstKey, PromoteIdentity:
		after = c.To.phase(lock.Promoted, "")
	case Retire, RetireAll, AddIdentity:
		after = c.To.phase(lock.Settled, "")
	case AddReadKeys:
		// A key that is put back may be newer than the write key, and must not look prepared.
		if before.Phase != lock.Prepared {
			after = c.To.phase(lock.Promoted, "")
		}
	}
	// A record fits every config with fewer keys, so the one for the smaller config comes first.
	j.Phases = []lock.PhaseRecord{after, c.From.phase(before.Phase, before.prepared)}
	if c.Added() != nil {
		slices.Reverse(j.Phases)
	}
	return j
}

func (f Facts) vault() string {
	for _, c := range f.Copies {
		if c.Vault {
			return c.ID
		}
	}
	return ""
}

func places(copies []Copy) (all []string) {
	for _, c := range copies {
		all = append(all, strings.TrimSpace(c.Host+" "+cmp.Or(c.RealPath, c.ID)))
	}
	slices.Sort(all)
	return all
}
