package config

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Stage is where a rotation stands.
type Stage string

// The stages have k3s's names.
const (
	StageStart    Stage = "start"
	StagePrepare  Stage = "prepare"
	StageRotate   Stage = "rotate"
	StageActive   Stage = "reencrypt_active"
	StageFinished Stage = "reencrypt_finished"
)

// Secrets is the resource that a config most often covers.
var Secrets = schema.GroupResource{Resource: "secrets"}

// Layout is a config without its key bytes.
type Layout []Entry

// Entry gives resources, which may be wildcards, their keys. The first key writes.
type Entry struct {
	Resources []schema.GroupResource
	Keys      []Key
}

// Writer is the key that the entry writes with.
func (e Entry) Writer() Key { return e.Keys[0] }

// OldKeys are the local keys that only read.
func (e Entry) OldKeys() []Key {
	return slices.DeleteFunc(slices.Clone(e.Keys[1:]), func(k Key) bool { return !k.Provider.IsLocal() })
}

// Prepared returns the newest generated key if it only reads, behind a local one.
func (e Entry) Prepared() (Key, bool) {
	key, ok := newest(e.Keys)
	return key, ok && key != e.Writer() && e.Writer().Provider.IsLocal()
}

func (e Entry) hasKeys() bool {
	return slices.ContainsFunc(e.Keys, func(k Key) bool { return k != Plaintext })
}

// Governing returns the indexes of the entries that a server uses for a resource: those
// that name it, or else its group's wildcard, or else *.*.
func (l Layout) Governing(resource schema.GroupResource) []int {
	for _, pattern := range []schema.GroupResource{resource, {Group: resource.Group, Resource: "*"}, {Group: "*", Resource: "*"}} {
		var found []int
		for i, entry := range l {
			if slices.Contains(entry.Resources, pattern) {
				found = append(found, i)
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// KeysOf returns the keys that can read a resource, the one that writes it first.
func (l Layout) KeysOf(resource schema.GroupResource) []Key {
	var keys []Key
	for _, i := range l.Governing(resource) {
		keys = append(keys, l[i].Keys...)
	}
	return keys
}

// Covers reports whether objects of the resource may be stored encrypted.
func (l Layout) Covers(resource schema.GroupResource) bool {
	return slices.ContainsFunc(l.Governing(resource), func(i int) bool { return l[i].hasKeys() })
}

// Patterns returns the resources and wildcards that may be stored encrypted.
func (l Layout) Patterns() []schema.GroupResource {
	var patterns []schema.GroupResource
	for _, entry := range l {
		if entry.hasKeys() {
			patterns = appendNew(patterns, entry.Resources...)
		}
	}
	return patterns
}

// Keys returns every key once, in the config's order.
func (l Layout) Keys() []Key {
	var keys []Key
	for _, entry := range l {
		keys = appendNew(keys, entry.Keys...)
	}
	return keys
}

// Writers returns the keys that write. Identity counts only where it displaces a key or
// nothing else writes: an entry that only exempts resources says nothing about rotation.
func (l Layout) Writers() []Key {
	var keys []Key
	for _, entry := range l {
		if entry.hasKeys() {
			keys = appendNew(keys, entry.Writer())
		}
	}
	if keys == nil {
		return []Key{Plaintext}
	}
	return keys
}

// Writer is the key that writes Secrets, or else the first that writes anything.
func (l Layout) Writer() Key {
	if l.Covers(Secrets) {
		return l.KeysOf(Secrets)[0]
	}
	return l.Writers()[0]
}

// Encrypts reports whether anything is written encrypted.
func (l Layout) Encrypts() bool {
	return slices.ContainsFunc(l, func(e Entry) bool { return e.Writer() != Plaintext })
}

// Prepared returns the key that awaits promotion.
func (l Layout) Prepared() (Key, bool) {
	for _, entry := range l {
		if key, ok := entry.Prepared(); ok {
			return key, true
		}
	}
	return Key{}, false
}

// Stage reads the stage from the keys' names and order.
func (l Layout) Stage() Stage {
	_, prepared := l.Prepared()
	_, generated := newest(l.Writers())
	hasOldKeys := func(e Entry) bool { return len(e.OldKeys()) > 0 }
	switch {
	case prepared, !l.Encrypts() && slices.ContainsFunc(l, hasOldKeys):
		return StagePrepare
	case slices.ContainsFunc(l, func(e Entry) bool { return e.Writer() != Plaintext && hasOldKeys(e) }):
		return StageRotate
	case generated:
		return StageFinished
	}
	return StageStart
}

// Lacking returns the keys that some entry has and its counterpart in other does not.
func (l Layout) Lacking(other Layout) []Key {
	var keys []Key
	for i, entry := range l {
		for _, key := range entry.Keys {
			if i >= len(other) || !slices.Contains(other[i].Keys, key) {
				keys = appendNew(keys, key)
			}
		}
	}
	return keys
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
