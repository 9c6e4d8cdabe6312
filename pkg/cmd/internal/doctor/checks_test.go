package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
)

func soundFacts() facts {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	seen := facts{now: now, certificateExpires: now.AddDate(1, 0, 0)}
	seen.leaks.value, seen.history.value = &prune.Plan{}, &encrypt.History{}
	seen.status.value = &encrypt.Status{
		Enabled: new(true), ServersAgree: new(true), SnapshotsCarryKeys: new(true),
		Stage: encrypt.StageFinished, ActiveKey: "key",
		Keys:         []encrypt.Key{{Name: "key", Provider: "aescbc", Active: true, Created: now.AddDate(0, 0, -100)}},
		Servers:      []encrypt.Server{{Name: "cp1", State: encrypt.ServerCurrent}},
		Distribution: encrypt.Distribution{Auto: true},
	}
	return seen
}

// The key is old, so doctor advises a rotation, unless the status shows any trouble.
func TestTroubleInTheStatusGoesToItsCheckAndStopsTheAdviceToRotate(t *testing.T) {
	alert := []string{"alert"}
	for name, c := range map[string]struct {
		change func(*encrypt.Status)
		id     ID
		state  State
	}{
		"none":           {func(*encrypt.Status) {}, "key-age", Warning},
		"not ready":      {func(s *encrypt.Status) { s.Alerts, s.Unhealthy = alert, alert }, "api-servers", Problem},
		"no file":        {func(s *encrypt.Status) { s.Alerts, s.CannotRestart = alert, alert }, "restart", Problem},
		"lost key":       {func(s *encrypt.Status) { s.Alerts, s.Unreadable = alert, alert }, "readable", Problem},
		"stale copy":     {func(s *encrypt.Status) { s.Alerts, s.StaleKeyCopy = alert, alert }, "snapshots", Problem},
		"any other kind": {func(s *encrypt.Status) { s.Alerts = alert }, "rotation", Problem},
		"down": {func(s *encrypt.Status) {
			s.ServersAgree, s.Servers = nil, append(s.Servers, encrypt.Server{Name: "cp2", State: encrypt.ServerDown})
		}, "api-servers", Warning},
	} {
		t.Run(name, func(t *testing.T) {
			seen, found := soundFacts(), false
			c.change(seen.status.value)
			for _, check := range new(job).report(seen, nil).Checks {
				found = found || check.ID == c.id && check.State == c.state
				rotates := strings.Contains(check.Next.String(), "rotate-keys")
				if check.State == Problem && check.ID != c.id || check.ID == "key-age" && rotates != (name == "none") {
					t.Errorf("unexpected: %+v", check)
				}
			}
			if !found {
				t.Errorf("%s is not a %s", c.id, c.state)
			}
		})
	}
}
