package rotation

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

func TestAServerWithoutAHash(t *testing.T) {
	at, v := epoch.Add, secretsUnder(newKey, oldKey)
	long := at(-time.Hour)
	for name, c := range map[string]struct {
		started, reloaded, lastLoad time.Time
		probed                      *apiservers.Probed
		want                        State
	}{
		"started long before":                    {started: long, want: Differs},
		"started just after, by a coarse clock":  {started: at(-900 * time.Millisecond), want: Current},
		"reloaded before":                        {started: long, reloaded: at(-time.Millisecond), want: Differs},
		"reloaded after":                         {started: long, reloaded: at(time.Second), want: Current},
		"the step before, in the file's second":  {started: long, reloaded: at(200 * time.Millisecond), lastLoad: at(200 * time.Millisecond), want: Differs},
		"probed":                                 {started: at(time.Second), probed: &apiservers.Probed{Writers: []config.Key{newKey, config.Plaintext}}, want: Current},
		"restarted, but writes with the old key": {started: at(time.Second), probed: &apiservers.Probed{Writers: []config.Key{oldKey}}, want: Differs},
		"writes with both":                       {started: at(time.Second), probed: &apiservers.Probed{Writers: []config.Key{newKey, oldKey}}, want: Differs},
		"restarted without the flag":             {started: at(time.Second), probed: &apiservers.Probed{}, want: Differs},
	} {
		server := reached("cp1", 31, v, c.started)
		server.Reloaded = c.reloaded
		f := Facts{Journal: lock.Journal{To: v.Hash, LastLoad: c.lastLoad}}
		f.Servers.Servers, f.Copies = []apiservers.Server{server}, []Copy{{Version: v, Written: epoch}}
		if c.probed != nil {
			f.Run.Probes = &Probes{Moment: f.Moment, Results: []apiservers.Probed{*c.probed}}
		}
		if got := StandingOf(Goal{}, f).Verdicts[0]; got.State != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestEachServerIsHeldAgainstItsOwnCopy(t *testing.T) {
	v, minute := secretsUnder(newKey,
		oldKey), func(n int) time.Time { return epoch.Add(time.Duration(n) * time.Minute) }
	// The first copy is written at minute 1, and the second at minute 3.
	for name, c := range map[string]struct {
		hosts, urls [2]string
		started     [2]int
		seen        bool
		want        string
	}{
		"a rolling handout":                     {started: [2]int{2, 4}, seen: true, want: "current current"},
		"it is unknown who reads which":         {started: [2]int{2, 4}, want: "differs current"},
		"one has not restarted":                 {started: [2]int{0, 4}, want: "differs current"},
		"both restarted before the second copy": {started: [2]int{2, 2}, want: "differs differs"},
		"by host":                               {hosts: [2]string{"cp1", "cp2"}, started: [2]int{2, 4}, want: "current current"},
		"by host, the wrong way round":          {hosts: [2]string{"cp1", "cp2"}, started: [2]int{4, 2}, want: "current differs"},
		"by position, the wrong way round":      {urls: [2]string{"cp1", "cp2"}, started: [2]int{4, 2}, want: "current differs"},
	} {
		var f Facts
		for i := range 2 {
			server := reached(fmt.Sprint("cp", i+1), 31, v, minute(c.started[i]))
			server.IDHash = server.Name
			f.Servers.Servers = append(f.Servers.Servers, server)
			f.Copies = append(f.Copies,
				Copy{ID: server.Name, Host: c.hosts[i], ServerURL: c.urls[i], Version: v, Written: minute(1 + 2*i)})
			if c.seen {
				f.Copies[i].Readers = []location.Reader{{Started: server.Started}}
			}
		}
		verdicts := StandingOf(Goal{}, f).Verdicts
		if got := fmt.Sprint(verdicts[0].State, " ", verdicts[1].State); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
