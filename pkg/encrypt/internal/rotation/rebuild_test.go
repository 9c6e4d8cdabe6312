package rotation

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
)

func TestAConfigThatIsWrittenAnewGoesOnEncrypting(t *testing.T) {
	g := Goal{Command: Recover, Snapshots: []string{"snapshot.db"}}
	g.Editor = editorAt(g, new(0))
	key, configMaps := handMade("key"), schema.GroupResource{Resource: "configmaps"}
	secrets, both := []schema.GroupResource{config.Secrets}, []schema.GroupResource{config.Secrets, configMaps}
	source := func(resources []schema.GroupResource, keys ...config.Key) backups.Source {
		v := configOf([][]schema.GroupResource{resources}, keys)
		return backups.Source{Config: v.File, Keys: v.File.Materials()}
	}
	keyCopy := source(both, key, config.Plaintext)
	keyCopy.Forgeable = true
	for name, c := range map[string]struct {
		backup    backups.Source
		others    []backups.Source
		encrypted []schema.GroupResource
	}{
		"the backup is from before enable's last edit": {source(secrets, config.Plaintext, key), nil, secrets},
		"only the key copy has an edit by hand":        {source(secrets, key), []backups.Source{keyCopy}, both},
	} {
		var f Facts
		f.Backups, f.OtherSources = []backups.Source{c.backup}, c.others
		f.Copies, f.NoAPI = []Copy{{ID: "cp1", Version: VersionOf(&config.Config{})}}, errors.New("it is down")
		stored := Examination{Snapshot: g.Snapshots[0]}
		for _, resource := range c.encrypted {
			stored.Findings = append(stored.Findings, decrypt.Finding{Count: 1, Group: decrypt.Group{
				Resource: resource, Key: key, Outcome: decrypt.Found,
				Opener: decrypt.Candidate{Material: keyCopy.Keys[0]},
			}})
		}
		f.Run.Examinations = []Examination{stored}
		action := Decide(g, f)
		examine, ok := action.(Examine)
		if !ok {
			t.Fatalf("%s: got %+v, want the new config to be held against the snapshot", name, action)
		}
		for _, resource := range c.encrypted {
			if writer := firstOrPlaintext(examine.Config.Layout.KeysOf(resource)); writer != key {
				t.Errorf("%s: %s are written with %s", name, resource, writer)
			}
		}
	}
}
