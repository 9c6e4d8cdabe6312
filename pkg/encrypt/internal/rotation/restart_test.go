package rotation

import "testing"

func TestANodeThatRestartsLastWaitsForThePeersThatAreBehind(t *testing.T) {
	s := situation{Facts: Facts{Traits: Traits{Supervised: true, CanReload: true}}}
	s.Copies = []Copy{
		{ID: "ahead", Host: "ahead", RestartsLast: true},
		{ID: "behind", Host: "behind", NeedsRestart: true},
	}
	s.standing = Standing{Verdicts: []Verdict{{State: Differs}}, RestartOrder: []string{"behind"}}
	want := func(when, id string) {
		t.Helper()
		if next, _ := s.nextToReload(); next.ID != id {
			t.Errorf("%s: the next to restart is %q, want %q", when, next.ID, id)
		}
	}
	want("at first", "behind")
	s.Run.Reloaded = []string{"behind"}
	want("if the peer is still behind after its restart", "")
	s.standing.RestartOrder = nil
	want("once it has caught up", "ahead")
}
