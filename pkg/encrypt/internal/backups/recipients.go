package backups

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
)

// Recipients are those whom a run encrypts its backups to.
type Recipients struct {
	// Keys is nil if backups are plaintext.
	Keys agefile.Recipients
	// Dropped are the remembered keys that ReplaceRecipients leaves out.
	Dropped []string
	// InCluster is set if the cluster has to keep an encrypted copy of the config too.
	InCluster bool
	// behind are the copies that do not remember Keys yet.
	behind []location.Location
}

// ReadRecipients adds the given recipients to those that the copies remember. It writes nothing.
// Once the cluster keeps a copy of the config, it refuses to add any.
// A list that cannot be read is an error, since going on would write keys in plaintext.
func ReadRecipients(ctx context.Context, copies []location.Location, given agefile.Recipients) (Recipients, error) {
	r := Recipients{Keys: given}
	var first location.Location
	remembered := make([]agefile.Recipients, len(copies))
	for i, c := range copies {
		var err error
		if remembered[i], err = r.rememberedBy(ctx, c); err != nil {
			return Recipients{}, err
		}
		if remembered[i] == nil {
			continue
		}
		all, err := agefile.ParseRecipients("--backup-recipient", slices.Concat(remembered[i], given).Strings())
		if err != nil {
			return Recipients{}, err
		}
		// An old script or a line from the shell's history may still name an identity that has leaked since.
		if r.InCluster && !slices.Equal(all.Strings(), remembered[i].Strings()) {
			return Recipients{}, problem.Refusef("--backup-recipient names a key that is not among the recipients "+
				"remembered beside %s, and may have been replaced; nothing was changed", c).
				Hintf("leave the flag out, or name every recipient to the command backup, which alone changes them")
		}
		// Neither list can win: one may have a recipient who was removed, the other lack one who was added.
		if first != nil && !slices.Equal(all.Strings(), r.Keys.Strings()) {
			return Recipients{}, problem.Refusef("%s and %s remember different backup recipients", first, c).
				Then("name them all again", problem.Plugin("backup", "--backup-recipient", "KEY"))
		}
		first, r.Keys = c, all
	}
	for i, c := range copies {
		if !slices.Equal(remembered[i].Strings(), r.Keys.Strings()) {
			r.behind = append(r.behind, c)
		}
	}
	return r, nil
}

// ReplaceRecipients is ReadRecipients for a user who names them all. It also mends a damaged list.
func ReplaceRecipients(ctx context.Context, copies []location.Location, given agefile.Recipients) (Recipients, error) {
	if given == nil {
		return ReadRecipients(ctx, copies, nil)
	}
	r := Recipients{Keys: given}
	for _, c := range copies {
		remembered, err := r.rememberedBy(ctx, c)
		if err != nil && !errors.Is(err, errDamaged) {
			return Recipients{}, err
		}
		if !slices.Equal(remembered.Strings(), given.Strings()) {
			r.behind = append(r.behind, c)
		}
		for _, key := range remembered.Strings() {
			if !slices.Contains(given.Strings(), key) && !slices.Contains(r.Dropped, key) {
				r.Dropped = append(r.Dropped, key)
			}
		}
	}
	return r, nil
}

var errDamaged = errors.New("it is not a list of age public keys")

// inClusterLine is a comment to age, so that the list still serves as its recipients file.
const inClusterLine = "# It also keeps an encrypted copy of the config in the cluster.\n"

// SetInCluster changes what the copies are to remember of that.
func (r *Recipients) SetInCluster(inCluster bool, copies []location.Location) {
	r.InCluster, r.behind = inCluster, copies
}

// rememberedBy also notes whether that copy's list asks for a copy in the cluster.
func (r *Recipients) rememberedBy(ctx context.Context, c location.Location) (agefile.Recipients, error) {
	list, err := location.RecipientListOf(c)
	if errors.Is(err, location.ErrNoArchive) {
		return nil, nil
	}
	text, err := list.Read(ctx)
	if err == nil {
		text, err = files.Text(text)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the backup recipients of %s: %w", c, err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	r.InCluster = r.InCluster || bytes.Contains(text, []byte(strings.TrimSpace(inClusterLine)))
	recipients, err := agefile.ParseRecipients("", []string{string(text)})
	if err != nil {
		return nil, problem.Failf("reading the backup recipients of %s: %w", c, errDamaged).
			Then("name them all again", problem.Plugin("backup", "--backup-recipient", "KEY"))
	}
	return recipients, nil
}

// ExtendTo has another copy remember the Keys, whatever it remembered before.
func (r *Recipients) ExtendTo(c location.Location) {
	if r.Keys != nil {
		r.behind = append(r.behind, c)
	}
}

// Remembered reports whether every copy already remembers the Keys.
func (r Recipients) Remembered() bool { return len(r.behind) == 0 }

// Remember stores the Keys beside each copy that lacks them, and reads them back.
func (r *Recipients) Remember(ctx context.Context) error {
	text := "# kubectl secrets encrypts the config's backups to these age keys.\n" +
		strings.Join(r.Keys.Strings(), "\n") + "\n"
	if r.InCluster {
		text += inClusterLine
	}
	for _, c := range r.behind {
		list, err := location.RecipientListOf(c)
		if err == nil {
			err = list.Write(ctx, []byte(text))
		}
		if err != nil {
			return fmt.Errorf("remembering the backup recipients of %s: %w", c, err)
		}
		if stored, err := r.rememberedBy(ctx, c); err != nil || !slices.Equal(stored.Strings(), r.Keys.Strings()) {
			return errors.Join(fmt.Errorf("the backup recipients of %s do not read back", c), err)
		}
	}
	r.behind = nil
	return nil
}
