package doctor

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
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

func TestWhatWasNotSeenIsNotOK(t *testing.T) {
	for name, c := range map[string]struct {
		change    func(*encrypt.Status)
		unchecked []ID
	}{
		"nothing": {func(*encrypt.Status) {}, nil},
		"the write key": {func(s *encrypt.Status) {
			s.Enabled, s.ActiveKey, s.Keys = nil, "", nil
			s.Stored = []encrypt.Stored{{Resource: "secrets", Key: "key", Provider: "aescbc", Count: 1}}
		}, []ID{"encryption", "key-age"}},
		"a server": {
			func(s *encrypt.Status) { s.ServersUnasked = true }, []ID{"plaintext", "restart", "api-server-certs"},
		},
		"some Secrets":     {func(s *encrypt.Status) { s.CountIsShort = true }, []ID{"plaintext"}},
		"a server's file":  {func(s *encrypt.Status) { s.FilesUnseen = true }, []ID{"restart"}},
		"kubeadm's config": {func(s *encrypt.Status) { s.UpgradeUnchecked = true }, []ID{"restart"}},
	} {
		seen := soundFacts()
		c.change(seen.status.value)
		var unchecked []ID
		for _, check := range new(job).report(seen, nil).Checks {
			if check.State == Unchecked {
				unchecked = append(unchecked, check.ID)
			}
		}
		if !slices.Equal(unchecked, c.unchecked) {
			t.Errorf("%s was not seen, and %v are unchecked, want %v", name, unchecked, c.unchecked)
		}
	}
}

func TestAMonitorDoesNotPassOnWhatItCannotSee(t *testing.T) {
	denied := errors.New("forbidden")
	ageless := func(provider encrypt.Provider) func(*facts) {
		return func(seen *facts) { seen.status.value.Keys = []encrypt.Key{{Provider: provider, Active: true}} }
	}
	for name, c := range map[string]struct {
		change    func(*facts)
		maxKeyAge time.Duration
		want      cli.ExitCode
	}{
		"no age, and no limit": {ageless("aescbc"), 0, cli.Done},
		"no age, and a limit":  {ageless("aescbc"), time.Hour, cli.Findings},
		"a KMS key":            {ageless("kms-v2"), time.Hour, cli.Done},
		"only the status":      {func(seen *facts) { seen.certificates.err, seen.leaks.err = denied, denied }, 0, cli.Done},
		"no role": {func(seen *facts) {
			seen.status.set(nil, denied)
			seen.certificates.err, seen.leaks.err = denied, denied
		}, 0, cli.CouldNotRun},
	} {
		seen := soundFacts()
		c.change(&seen)
		err := (&job{maxKeyAge: c.maxKeyAge}).report(seen, nil).verdict(false)
		if got := cli.ExitCodeOf(t.Context(), err); got != c.want {
			t.Errorf("%s: exit code %d, want %d", name, got, c.want)
		}
	}
}
