package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/etcdsnapshot"
)

// Selection says which Secrets of a snapshot are wanted.
type Selection struct {
	// Namespace is empty for all of them.
	Namespace string
	// Names narrow the selection. A deleted Secret is emitted only if it is named.
	Names []string
	// Emit, if set, gets each Secret with its values, ready to be created again.
	Emit func(*corev1.Secret) error
}

// Secret is what may be shown of one in a snapshot.
type Secret struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Type is empty unless the Secret was opened.
	Type corev1.SecretType `json:"type,omitempty"`
	// Key is the name of the key or KMS provider that it is stored under.
	Key string `json:"key"`
	// Deleted is set for one that is only in etcd's history, and that a restore would not bring back.
	Deleted bool  `json:"deleted"`
	State   State `json:"state"`
}

// State says whether a Secret could be opened.
type State string

// The states.
const (
	Opened    State = "opened"
	Plaintext State = "plaintext"
	// NotTried is an encrypted Secret in a listing for which no key was given.
	NotTried State = "unchecked"
	NoKey    State = "no-key"
	UnderKMS State = "kms"
	// Undecodable is a value that opens, but not to a Secret.
	Undecodable State = "undecodable"
)

// Extraction is the outcome of Extract. It holds no values.
type Extraction struct {
	Snapshot string `json:"snapshot"`
	// Secrets are sorted by namespace and name.
	Secrets []*Secret `json:"secrets"`
	Emitted int       `json:"emitted"`
	// NotChecked is what the listing does not show.
	NotChecked []string `json:"notChecked,omitempty"`
	Error      string   `json:"error,omitempty"`
}

// Extract lists or emits the selected Secrets. It holds one value at a time. It refuses, after
// emitting all that it can, if a wanted Secret is missing or stays closed.
func (e *Extraction) Extract(ctx context.Context, snapshot *etcdsnapshot.File, keys Keys, s Selection) error {
	ring, err := keys.withCarried(ctx, snapshot)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	opener, folder := decrypt.NewKeyring(ring.candidates()), snapshot.Prefix()+"secrets/"
	under, tries := folder, keys.given() || s.Emit != nil
	if s.Namespace != "" {
		under += s.Namespace + "/"
	}
	err = snapshot.ScanHistory(ctx, under, func(path string, stored []byte, deleted bool) {
		namespace, name, _ := strings.Cut(strings.TrimPrefix(path, folder), "/")
		if ctx.Err() != nil || len(s.Names) > 0 && !slices.Contains(s.Names, name) {
			return
		}
		secret, state := open(opener, path, stored)
		if secret == nil && !tries && state != Undecodable {
			state = NotTried
		}
		listed := &Secret{
			Namespace: shared(namespace), Name: strings.Clone(name), Key: shared(opener.KeyOf(stored).Name),
			Deleted: deleted, State: state,
		}
		if secret != nil {
			listed.Type = shared(secret.Type)
		}
		e.Secrets = append(e.Secrets, listed)
		if secret != nil && s.Emit != nil && s.wants(listed) {
			e.Emitted++
			if err := s.Emit(restorable(secret)); err != nil {
				stop(err)
			}
		}
	})
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	slices.SortFunc(e.Secrets, func(a, b *Secret) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	if slices.ContainsFunc(e.Secrets, func(listed *Secret) bool { return listed.State == NotTried }) {
		e.NotChecked = append(e.NotChecked, "whether they can be opened; pass --identity or --encryption-config")
	}
	return e.shortfall(s, ring)
}

// shared keeps one copy of a text that many Secrets have.
func shared[T ~string](text T) T { return unique.Make(text).Value() }

func (s Selection) wants(listed *Secret) bool { return !listed.Deleted || len(s.Names) > 0 }

func open(ring decrypt.Keyring, path string, stored []byte) (*corev1.Secret, State) {
	plain, opener, ok := ring.Open(path, stored)
	secret := &corev1.Secret{}
	switch {
	case !ok && ring.KeyOf(stored).Provider.IsKMS():
		return nil, UnderKMS
	case !ok:
		return nil, NoKey
	case decrypt.Decode(plain, secret) != nil || secret.Name == "":
		return nil, Undecodable
	case opener.Key == config.Plaintext:
		return secret, Plaintext
	}
	return secret, Opened
}

// restorable leaves out what "kubectl create" would refuse, and what would have the garbage
// collector or prune-orphans delete the Secret again.
func restorable(secret *corev1.Secret) *corev1.Secret {
	maps.DeleteFunc(secret.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "kubectl-secrets.io/") && !slices.Contains(lasting, key)
	})
	return &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: secret.Namespace, Name: secret.Name, Labels: secret.Labels, Annotations: secret.Annotations,
		},
		Type: secret.Type, Immutable: secret.Immutable, Data: secret.Data,
	}
}

// lasting are the annotations of ours that are settings, and not marks.
var lasting = []string{kube.KeepLabel, "kubectl-secrets.io/backup-of", "kubectl-secrets.io/backup-recipients"}

func (s Secret) whyClosed() string {
	switch s.State {
	case NoKey:
		return "needs the key " + s.Key + ", which was not found"
	case UnderKMS:
		return "is encrypted by the KMS provider " + s.Key + ", which only an API server can ask"
	case Undecodable:
		return "is not stored as a Secret in protobuf or JSON"
	}
	return ""
}

// shortfall names every wanted Secret that is missing, and the first of those that stay closed.
func (e *Extraction) shortfall(s Selection, ring keyring) error {
	where := "the snapshot"
	if s.Namespace != "" {
		where = "the namespace " + s.Namespace + " of the snapshot"
	}
	var failures []error
	var advice []problem.Advice
	for _, name := range s.Names {
		if !slices.ContainsFunc(e.Secrets, func(listed *Secret) bool { return listed.Name == name }) {
			failures = append(failures, fmt.Errorf("%s has no Secret %s, in its history either", where, name))
		}
	}
	const mostNamed = 100
	shut := 0
	for _, listed := range e.Secrets {
		reason := listed.whyClosed()
		if reason == "" || !s.wants(listed) {
			continue
		}
		if shut++; shut <= mostNamed {
			failures = append(failures, fmt.Errorf("%s/%s %s", listed.Namespace, listed.Name, reason))
		}
		if listed.State == NoKey && advice == nil {
			advice = append(advice, ring.whereElse(),
				problem.Sayf("a file or folder with more keys can be given as --from"))
		}
	}
	if shut > mostNamed {
		failures = append(failures, fmt.Errorf("and %d more, which the listing names", shut-mostNamed))
	}
	switch {
	case failures != nil:
		return problem.Refusef("not every Secret can be had: %w", errors.Join(failures...)).With(advice...)
	case s.Emit != nil && e.Emitted == 0:
		return problem.Refusef("%s has no Secret to print", where).Hintf("pass -n or -A; a deleted one has to be named")
	}
	return nil
}
