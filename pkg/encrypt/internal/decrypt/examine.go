package decrypt

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdcount"
)

// Store is etcd, or a snapshot of it.
type Store interface {
	Prefix() string
	Scan(ctx context.Context, visit func(path string, value []byte)) error
}

// Candidate is a key that may be missing, and where it was found.
type Candidate struct {
	config.Material
	Source string
}

// CandidatesOf gives keys their source.
func CandidatesOf(source string, keys []config.Material) []Candidate {
	var candidates []Candidate
	for _, m := range keys {
		candidates = append(candidates, Candidate{Material: m, Source: source})
	}
	return candidates
}

// Outcome is what a config makes of a stored value.
type Outcome string

// The outcomes, from best to worst.
const (
	// Opens is a value that was decrypted and decoded, or is plaintext that the config allows.
	Opens Outcome = "opens"
	// Named is a value under a KMS provider that the config names. Only its plugin could prove more.
	Named Outcome = "named"
	// Shadowed is a value whose key is in the config, behind a wrong one that a server would accept.
	Shadowed Outcome = "shadowed"
	// Found is a value that the config does not open and a candidate does.
	Found Outcome = "found"
	// Lost is a value that no key opens.
	Lost Outcome = "lost"
)

// Answer says whether the config opens such a value.
func (o Outcome) Answer() string {
	return map[Outcome]string{
		Opens:    "yes",
		Named:    "it names this KMS provider",
		Shadowed: "no: it tries another key of this name first",
		Found:    "no",
		Lost:     "no, and no backup that could be opened has the key",
	}[o]
}

// Group is the values of one resource, under one key, that fare alike.
type Group struct {
	Resource schema.GroupResource
	// Key is as the values name it.
	Key     config.Key
	Outcome Outcome
	// Opener is the key that opens them, under the name that they need, unless they are Lost.
	Opener Candidate
}

// Finding is a Group's size, and the first MaxPaths of its values.
type Finding struct {
	Group
	Count int
	Paths []string
}

// MaxPaths keeps an examination's memory from growing with the cluster.
const MaxPaths = 1000

// Examination is a store held against one config.
type Examination struct {
	Findings []Finding
	// ClusterUID is that of the namespace kube-system, if it could be read.
	ClusterUID types.UID
}

// Examine decrypts every value with the config's keys and, failing those, with the
// candidates, the config's own keys among them. Names count for nothing: bytes that open a
// value are its key. Resources that are only ever plaintext are left out, but for Secrets.
func Examine(ctx context.Context, store Store, c *config.Config, candidates []Candidate) (Examination, error) {
	ring := NewKeyring(append(CandidatesOf(OwnConfig, c.Materials()), candidates...))
	resourceOf := etcdcount.ResourceNamer(store.Prefix(), c.Layout.Patterns())
	keysOf, findings := map[schema.GroupResource][]config.Material{}, map[Group]Finding{}
	var result Examination
	err := store.Scan(ctx, func(path string, stored []byte) {
		resource := resourceOf(path)
		if keysOf[resource] == nil {
			keysOf[resource] = c.MaterialsOf(resource)
		}
		group := ring.judge(resource, keysOf[resource], path, stored)
		if path == store.Prefix()+"namespaces/kube-system" {
			result.ClusterUID = ring.uidOf(path, stored)
		}
		if group.Key == config.Plaintext && !IsPlainObject(resource, stored) {
			return
		}
		finding := findings[group]
		finding.Group, finding.Count = group, finding.Count+1
		if group.Outcome != Opens && group.Outcome != Named && len(finding.Paths) < MaxPaths {
			finding.Paths = append(finding.Paths, path)
		}
		findings[group] = finding
	})
	result.Findings = WorthShowing(slices.Collect(maps.Values(findings)), c.Layout)
	return result, err
}

// OwnConfig is the Source of a key that the config has, under another name or for another resource.
const OwnConfig = "the config"

// IsPlainObject leaves out what the API servers store for themselves, outside any resource.
func IsPlainObject(resource schema.GroupResource, start []byte) bool {
	return !slices.Contains([]string{"masterleases", "peerserverleases", "ranges"}, resource.Resource) &&
		slices.ContainsFunc([][]byte{protobufMagic, cborMagic, []byte("{")},
			func(magic []byte) bool { return bytes.HasPrefix(start, magic) })
}

func (k Keyring) judge(resource schema.GroupResource, keys []config.Material, path string, stored []byte) Group {
	group := Group{Resource: resource, Key: k.KeyOf(stored)}
	group.Outcome, group.Opener.Material = k.read(keys, path, stored)
	if group.Outcome != Lost {
		return group
	}
	if _, opener, ok := k.Open(path, stored); ok {
		group.Outcome, group.Opener = Found, opener
	} else if i := slices.Index(k.known, group.Key); i >= 0 && group.Key.Provider.IsKMS() {
		group.Outcome, group.Opener = Found, k.candidates[i]
	}
	return group
}

func (k Keyring) uidOf(path string, stored []byte) types.UID {
	var namespace corev1.Namespace
	if plain, _, ok := k.Open(path, stored); !ok || Decode(plain, &namespace) != nil {
		return ""
	}
	return namespace.UID
}

// WorthShowing sorts the findings, and drops the resources that are only ever plaintext, but for Secrets.
func WorthShowing(findings []Finding, layout config.Layout) []Finding {
	shown := map[schema.GroupResource]bool{config.Secrets: true}
	for _, f := range findings {
		shown[f.Resource] = shown[f.Resource] || f.Key != config.Plaintext || layout.Covers(f.Resource)
	}
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return !shown[f.Resource] })
	slices.SortFunc(findings, func(a, b Finding) int {
		// Of two keys under one name, that of more values goes first: the second can be shadowed.
		return cmp.Or(strings.Compare(a.Resource.String(), b.Resource.String()),
			strings.Compare(a.Key.String(), b.Key.String()), b.Count-a.Count,
			strings.Compare(string(a.Outcome), string(b.Outcome)),
			strings.Compare(a.Opener.Fingerprint(), b.Opener.Fingerprint()))
	})
	return findings
}

// With returns the findings that have one of the outcomes.
func (e Examination) With(outcomes ...Outcome) []Finding {
	return slices.DeleteFunc(slices.Clone(e.Findings),
		func(f Finding) bool { return !slices.Contains(outcomes, f.Outcome) })
}

// Count is the number of values that have one of the outcomes.
func (e Examination) Count(outcomes ...Outcome) int {
	count := 0
	for _, f := range e.With(outcomes...) {
		count += f.Count
	}
	return count
}

// Examined is a resource's objects under one key, and what a config makes of them.
type Examined struct {
	Resource string          `json:"resource"`
	Key      string          `json:"key"`
	Provider config.Provider `json:"provider"`
	Count    int             `json:"count"`
	Outcome  Outcome         `json:"outcome,omitempty"`
	// Fingerprint is of the key that opens them, and Source where that is if the config lacks it.
	Fingerprint string `json:"fingerprint,omitempty"`
	Source      string `json:"source,omitempty"`
}

// Describe returns what may be shown of the findings.
func Describe(findings []Finding) []Examined {
	all := []Examined{}
	for _, f := range findings {
		all = append(all, Examined{
			Resource: f.Resource.String(), Key: f.Key.Name, Provider: f.Key.Provider, Count: f.Count,
			Outcome: f.Outcome, Fingerprint: f.Opener.Fingerprint(), Source: f.Opener.Source,
		})
	}
	return all
}
