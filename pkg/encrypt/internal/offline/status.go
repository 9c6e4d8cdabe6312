package offline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/keycopy"
)

// Status is what an etcd snapshot needs.
type Status struct {
	Time       time.Time `json:"time"`
	Snapshot   string    `json:"snapshot"`
	ClusterUID string    `json:"clusterUid"`
	// Stored are the objects that a restore would bring back.
	Stored []decrypt.Examined `json:"stored"`
	// Opens is whether every copy of the config opens them all or, without a config, whether
	// the keys that were found do. It is nil if nothing was given to open them with.
	Opens *bool `json:"opens"`
	// WithConfig is set if Opens is about a config.
	WithConfig bool    `json:"withConfig"`
	KeyCopy    KeyCopy `json:"keyCopy,omitempty"`
	// Lingering are earlier values that are still in the file: in plaintext, or under a key that Stored lacks.
	Lingering []decrypt.Examined `json:"lingering"`
	// Plaintext is whether any Secret, or other covered object, was found unencrypted.
	Plaintext bool `json:"plaintext"`
	// Unjudged counts the pieces of earlier values that may or may not be such plaintext.
	Unjudged int      `json:"unjudged"`
	Problems []string `json:"problems"`
	// NotChecked is what an empty Problems does not rule out.
	NotChecked []string         `json:"notChecked,omitempty"`
	Next       []problem.Advice `json:"next,omitempty"`
	Error      string           `json:"error,omitempty"`
}

// NewStatus has empty lists, which JSON shows as such.
func NewStatus(file string) *Status {
	return &Status{
		Time: time.Now().UTC().Truncate(time.Second), Snapshot: file,
		Stored: []decrypt.Examined{}, Lingering: []decrypt.Examined{}, Problems: []string{},
	}
}

// closed are the outcomes of objects that a server would fail on.
var closed = []decrypt.Outcome{decrypt.Shadowed, decrypt.Found, decrypt.Lost}

// Read fills in the status by decrypting every object.
func (s *Status) Read(ctx context.Context, snapshot *etcdsnapshot.File, keys Keys, progress func(string)) error {
	ring, err := keys.withCarried(ctx, snapshot)
	if err != nil {
		return err
	}
	progress("Decrypting the stored objects")
	live, layout, err := ring.examine(ctx, snapshot)
	if err != nil {
		return err
	}
	progress("Looking for earlier values")
	earlier, err := findEarlier(ctx, snapshot, layout, live)
	if err != nil {
		return err
	}
	s.ClusterUID, s.WithConfig, s.KeyCopy = string(live.ClusterUID), len(keys.Configs) > 0, ring.keyCopy()
	s.describeKeys(ring, live)
	s.describePlaintext(live, earlier)
	return nil
}

// examine holds the snapshot against the copy of the config that opens the least.
func (k keyring) examine(
	ctx context.Context, snapshot *etcdsnapshot.File,
) (worst decrypt.Examination, layout config.Layout, err error) {
	if len(k.Configs) == 0 {
		return k.examineWithoutConfig(ctx, snapshot)
	}
	var seen []config.Hash
	for _, source := range k.Configs {
		if slices.Contains(seen, source.Config.Hash()) {
			continue
		}
		found, err := decrypt.Examine(ctx, snapshot, source.Config, k.candidates())
		if err != nil {
			return worst, nil, err
		}
		if seen == nil || found.Count(closed...) > worst.Count(closed...) {
			worst, layout = found, source.Config.Layout
		}
		seen = append(seen, source.Config.Hash())
	}
	return worst, layout, nil
}

// examineWithoutConfig counts an object as open if any key opens it. The config that the snapshot
// carries says what should be encrypted, and which KMS providers are expected.
func (k keyring) examineWithoutConfig(
	ctx context.Context, snapshot *etcdsnapshot.File,
) (decrypt.Examination, config.Layout, error) {
	carried := &config.Config{}
	if len(k.carried.Configs) > 0 {
		carried = k.carried.Configs[0]
	}
	found, err := decrypt.Examine(ctx, snapshot, carried, k.candidates())
	for i := range found.Findings {
		f := &found.Findings[i]
		switch {
		case f.Outcome == decrypt.Lost:
			continue
		case f.Key.Provider.IsKMS():
			f.Outcome = decrypt.Named
		default:
			f.Outcome = decrypt.Opens
		}
		if f.Key != config.Plaintext && (f.Opener.Source == "" || f.Opener.Source == decrypt.OwnConfig) {
			f.Opener.Source = keycopy.Source
		}
	}
	return found, carried.Layout, err
}

func (s *Status) describeKeys(ring keyring, live decrypt.Examination) {
	s.Stored = decrypt.Describe(live.Findings)
	if !ring.given() {
		for i := range s.Stored {
			s.Stored[i].Outcome = ""
		}
		s.NotChecked = append(s.NotChecked, "whether it can be opened; pass --identity or --encryption-config")
		return
	}
	shut := live.Count(closed...)
	s.Opens = new(shut == 0)
	switch {
	case shut > 0 && s.WithConfig:
		s.Problems = append(s.Problems, fmt.Sprintf("the config does not open %d of the objects", shut))
		s.Next = append(s.Next, problem.Advice{Command: problem.Plugin("recover", "--etcd-snapshot", s.Snapshot)})
	case shut > 0:
		s.Problems = append(s.Problems, fmt.Sprintf("no key that was found opens %d of the objects", shut))
	}
	if live.Count(decrypt.Lost) > 0 {
		s.Next = slices.Insert(s.Next, 0, ring.whereElse())
	}
	if live.Count(decrypt.Named) > 0 {
		s.NotChecked = append(s.NotChecked,
			"whether the KMS still has the keys; only its plugin can decrypt those objects")
	}
}

func (s *Status) describePlaintext(live decrypt.Examination, earlier earlierValues) {
	s.Lingering, s.Unjudged = decrypt.Describe(earlier.findings), earlier.unjudged
	report := func(findings []decrypt.Finding, format string) {
		for _, f := range findings {
			if f.Key == config.Plaintext {
				s.Plaintext, s.Problems = true, append(s.Problems, fmt.Sprintf(format, f.Count, f.Resource))
			}
		}
	}
	report(live.Findings, "%d %s are stored in plaintext")
	report(earlier.findings, "%d earlier values of %s are still in the file in plaintext, whole or in part")
	if s.Unjudged > 0 {
		s.NotChecked = append(s.NotChecked, fmt.Sprintf("whether %d pieces of earlier values on etcd's free pages "+
			"are plaintext; too little of each is left to tell, and defragmenting etcd removes them", s.Unjudged))
	}
	if s.Plaintext {
		s.Next = append(s.Next, problem.Advise("to get plaintext out of etcd", problem.Help("snapshots")))
	}
}
