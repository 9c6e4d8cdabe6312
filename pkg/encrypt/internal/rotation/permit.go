package rotation

// One rule stands over every act in this file:
//
//	After the act, each key that a stored object needs is still in a file,
//	and a server that could read an object still can.
//
// What is needed is a fact about storage, and not about the config's list of resources. Keys are the same
// only if their bytes are. What is not known counts against the act.

// act is a way in which a key can be taken away. Acts combine as bits.
type act int

const (
	// retiring takes a key out of the config. A rewrite is verified by the same conditions.
	retiring act = 1 << iota
	// restarting, or advising it, takes whatever only that process holds: keys, entries and its cache.
	restarting
	// writing takes whatever only that file held, and our edit if its owner renders it again.
	writing
	// deletingBackups may take a key's last copy.
	deletingBackups
	// advisingDeletion takes the object itself.
	advisingDeletion
)

// Permit allows acts. Only situation.permit makes one.
type Permit struct {
	acts  act
	proof Proof
}

// request is what a permit is asked for.
type request struct {
	acts act
	// change is the edit of a write. It is nil for a write of the key copy.
	change *Change
	// to is what a restarted server loads, or what the key copy will hold.
	to Version
	// handedTo is the copy that gets that version, if the write is a hand-out.
	handedTo *Copy
	// backups are the names of those to delete.
	backups []string
}

// condition either holds, and may say how that is known, or returns the action that it takes first.
type condition struct {
	name  string
	acts  act
	holds func(situation) (how string, next Action)
}

// conditions must all hold at once, on one set of facts. A backup of the config is part of every write.
var conditions []condition

// The list refers to functions that ask for permits themselves, so it cannot be the variable's initial value.
func init() {
	conditions = []condition{
		{"copyIsOurs", writing, situation.copyIsOurs},
		{"handOutLosesNoKey", writing, situation.handOutLosesNoKey},

		{"serversWriteWithKey", retiring, situation.serversWriteWithKey},
		{"cachesHideNothing", retiring | deletingBackups, situation.cachesHideNothing},
		{"everythingRewritten", retiring, situation.everythingRewritten},
		{"noOldKeyNeeded", retiring, situation.noOldKeyNeeded},
		{"noOtherResourceNeedsAKey", retiring, situation.noOtherResourceNeedsAKey},
		{"nothingChanged", retiring, situation.nothingChanged},
		{"nothingUnlisted", retiring, situation.nothingUnlisted},
		{"kmsKeyIsCurrent", retiring, situation.kmsKeyIsCurrent},
		{"serversReadThisFile", retiring, situation.serversReadThisFile},

		{"serversHoldNothingUnknown", restarting, situation.serversHoldNothingUnknown},
		{"configOpensEverything", restarting, situation.configOpensEverything},
		{"noCacheIsTheLastCopy", restarting, situation.noCacheIsTheLastCopy},

		{"keyCopyHasTheKeys", writing, situation.keyCopyHasTheKeys},
		{"keyCopyLosesNoKey", writing, situation.keyCopyLosesNoKey},

		{"everyNeedIsKnown", deletingBackups, situation.everyNeedIsKnown},
		{"neededKeysStay", deletingBackups, situation.neededKeysStay},

		{"noOneHoldsTheKey", advisingDeletion, situation.noOneHoldsTheKey},
	}
}

// permit is the one place that decides whether a key may be put at risk. It serves every goal and
// every kind of location. Without a permit it returns what has to happen first, which may be a refusal.
func (s situation) permit(r request) (Permit, Action) {
	s.request = r
	permit := Permit{acts: r.acts}
	for _, c := range conditions {
		if c.acts&r.acts == 0 {
			continue
		}
		how, next := c.holds(s)
		if next != nil {
			return Permit{}, next
		}
		if how != "" {
			permit.proof.How = append(permit.proof.How, how)
		}
	}
	permit.proof.Key, permit.proof.Servers = s.layout().Writer(), s.standing.Verdicts
	return permit, nil
}

// isPermitted is the loop's own check, so that no decision can go round the permit.
func isPermitted(action Action) bool {
	switch a := action.(type) {
	case Write:
		// A guess that is taken back never wrote anything, and its source still has it.
		removes := a.Change.Removed() != nil && a.Change.Edit.Kind != TakeBack
		return a.Permit.acts&writing != 0 && (!removes || a.Permit.acts&retiring != 0)
	case HandOut:
		return a.Permit.acts == writing|restarting
	case SaveKeyCopy:
		return a.Permit.acts&writing != 0
	case Reload:
		return a.Permit.acts&restarting != 0
	case DeleteBackups:
		return a.Permit.acts&deletingBackups != 0
	}
	return true
}
