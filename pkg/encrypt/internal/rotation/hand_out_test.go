package rotation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

func TestEnableMendsANodeOnlyWithTheConfigThatIsInUse(t *testing.T) {
	g := Goal{Command: Enable, Wait: true, WaitTimeout: time.Minute, Resources: []schema.GroupResource{config.Secrets}}
	g.Editor = FileEditor(g, false, func(layout config.Layout) config.Mint { return config.NewMint(epoch, layout) })
	before, none := secretsUnder(newKey, oldKey), VersionOf(&config.Config{})
	inUse, err := g.Editor(before, Edit{Kind: Retire})
	if err != nil {
		t.Fatal(err)
	}
	loseFile := func(f *Facts) { f.Copies[1].Version = none }
	loseFiles := func(f *Facts) { f.Copies[0].Version, f.Copies[1].Version = none, none }
	loseFlag := func(i int) func(*Facts) {
		return func(f *Facts) {
			f.Traits.EditsManifests, f.Traits.CanReload = true, true
			f.Servers.Servers[i] = apiservers.Server{Name: f.Copies[i].Host, Presence: apiservers.Reached}
			f.Servers.Servers[i].Minor, f.Servers.Servers[i].Started = 34, epoch
		}
	}
	absent := func(presence apiservers.Presence) func(*Facts) {
		return func(f *Facts) { f.Servers.Servers[1] = apiservers.Server{Name: "cp2", Presence: presence} }
	}
	runsAnother := func(f *Facts) { f.Servers.Servers[1].Hash = secretsUnder(handMade("other")).Hash }
	backup := func(v Version) func(*Facts) {
		return func(f *Facts) { f.Backups = []backups.Source{{Config: v.File}} }
	}
	joins := func(with Version) func(*Facts) {
		return func(f *Facts) { f.Joining = []Copy{{ID: "cp3", Version: with}} }
	}
	unreadable := func(f *Facts) {
		f.Run.ReadBack.Failures = []Failure{{Resource: "secrets", Name: "db", Undecryptable: true}}
	}
	type faults []func(*Facts)
	for name, c := range map[string]struct {
		faults faults
		want   string
	}{
		"a file is gone":                    {faults{loseFile}, "hand out to cp2"},
		"its server has crashed":            {faults{loseFile, absent(apiservers.Down)}, "hand out to cp2"},
		"its server cannot be asked":        {faults{loseFile, absent(apiservers.Unreachable)}, "was not asked"},
		"its server runs something else":    {faults{loseFile, runsAnother}, "may hold a key that no file has"},
		"a backup is from before the edit":  {faults{loseFiles, backup(before)}, "hand out to cp1"},
		"a backup is of another config":     {faults{loseFiles, backup(secretsUnder(oldKey))}, "not the config that all"},
		"a node joins":                      {faults{joins(none)}, "hand out to cp3"},
		"it has the config already":         {faults{joins(inUse)}, "rotation.Done"},
		"it has a key of its own":           {faults{joins(secretsUnder(oldKey))}, "has the key old"},
		"a flag is gone":                    {faults{loseFlag(1)}, "reload cp2"},
		"the config lacks a key as well":    {faults{loseFlag(1), unreadable}, "cannot be read"},
		"every flag is gone":                {faults{loseFlag(0), loseFlag(1), unreadable}, "reload cp1"},
		"every flag and every file is gone": {faults{loseFlag(0), loseFlag(1), loseFiles, unreadable}, "cannot be read"},
	} {
		f := Facts{Traits: Traits{FoundThroughServers: true}}
		for _, node := range []string{"cp1", "cp2"} {
			f.Servers.Servers = append(f.Servers.Servers, reached(node, 34, inUse, epoch))
			f.Copies = append(f.Copies, Copy{ID: node, Host: node, Version: inUse})
		}
		f.Now, f.Run.ReadBack = epoch, &Reading{}
		for _, fault := range c.faults {
			fault(&f)
		}
		action := Decide(g, f)
		got := fmt.Sprintf("%T", action)
		switch a := action.(type) {
		case Refuse:
			got = a.Error()
		case Reload:
			got = "reload " + a.Copy.ID
		case HandOut:
			if a.Version.Hash == inUse.Hash {
				got = "hand out to " + a.To
			}
		}
		if !strings.Contains(got, c.want) || !isPermitted(action) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
