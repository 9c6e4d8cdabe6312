package serving

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/probe"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/workload"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

var (
	web = types.NamespacedName{Namespace: "ns", Name: "web"}
	app = workload.Ref{Kind: "Deployment", NamespacedName: types.NamespacedName{Namespace: "ns", Name: "app"}}
)

func shows(pair *testcert.Pair) probe.Answer { return probe.Answer{Chain: chain{pair.Cert}} }
func fails(fault probe.Fault) probe.Answer   { return probe.Answer{Fault: fault, Reason: string(fault)} }

// answered is a look at a plan whose only endpoint, a host or a Pod's port, gives the answer.
func answered(f facts, answer probe.Answer) facts {
	o, s := f.outcomes[0], []sighting{{address: "lb:443", host: "web.test", Answer: answer}}
	o.hosts = map[frontHost][]sighting{}
	if o.pods = map[types.UID]podSighting{"": {ports: [][]sighting{s}, tries: 1}}; len(o.fronts) > 0 {
		o.hosts[frontHost{0, "web.test"}] = s
	}
	f.outcomes = []outcome{o}
	return seen(f, time.Now())
}

func behindIngress(old *testcert.Pair) inventory {
	inv := holding(stored("web", old, nil))
	inv.bindings = []consumer.Binding{{Kind: "Ingress", Object: web, Secret: web}}
	return inv
}

func inPod(old *testcert.Pair) inventory {
	inv := holding(stored("web", old, nil))
	inv.servers = map[types.NamespacedName][]workload.Server{web: {{Pod: web, Workload: app, Ports: []int32{443}}}}
	inv.workloads = map[types.NamespacedName][]workload.Workload{
		web: {{Ref: app, Uses: []workload.Use{workload.Volume}}},
	}
	return inv
}

func TestWhenARunRollsBack(t *testing.T) {
	old, expired, renewed := issued(aged), issued(testcert.Valid(-9*day, -day)), issued(anotherKeyType)
	type answers = []probe.Answer
	refused, closed := fails(probe.Refused), fails(probe.Closed)
	times := func(n int, a probe.Answer) answers { return slices.Repeat(answers{a}, n) }
	for _, c := range []struct {
		name    string
		options Options
		old     *testcert.Pair
		before  probe.Answer
		// after has an answer for each round of ten seconds.
		after        answers
		endsWithLast bool
		want         bool
		problem      string
	}{
		{"keeps refusing", Options{}, old, shows(old), times(3, refused), false, true, "kept refusing"},
		{"refuses for a moment", Options{}, old, shows(old), answers{refused, refused, shows(old), refused}, true, false, ""},
		{"hangs up for half a minute", Options{}, old, shows(old), times(4, closed), false, false, ""},
		{"hangs up for a minute", Options{}, old, shows(old), times(7, closed), false, true, "kept refusing"},
		{"hangs up until the end", Options{}, old, shows(old), times(3, closed), true, true, "kept refusing"},
		{"falls back on plain text", Options{}, old, shows(old), times(3, fails(probe.NotTLS)), false, true, "kept"},
		{"is stale", Options{}, old, shows(old), times(9, shows(old)), true, false, ""},
		{"cannot be reached", Options{}, old, shows(old), times(9, fails(probe.NoConnection)), true, false, ""},
		{"is silent", Options{}, old, shows(old), times(9, fails(probe.NoAnswer)), true, false, ""},
		{"refused before too", Options{}, old, refused, times(9, refused), true, false, ""},
		{"told not to", Options{SkipRollback: true}, old, shows(old), times(3, refused), true, false, "--rollback=false"},
		{"the old one has expired", Options{}, expired, shows(expired), times(3, refused), true, false, "no longer valid"},
	} {
		for _, inv := range []inventory{behindIngress(c.old), inPod(c.old)} {
			f := begin(planOf(t, c.options, renewing(renewed), inv))
			f = withBaseline(f, answered(f, c.before))
			for i, answer := range c.after {
				f = answered(f, answer)
				clock := waitClock{elapsed: time.Duration(i) * 10 * time.Second, left: math.MaxInt64}
				if c.endsWithLast && i == len(c.after)-1 {
					clock.left = 0
				}
				f.outcomes[0] = nextStep(f.plan, f.outcomes[0], clock).outcome
			}
			problems := verdict(f).Secrets[0].Problems
			if mustRollBack(f) != c.want || (len(problems) == 0) != (c.problem == "") ||
				!strings.Contains(fmt.Sprint(problems), c.problem) {
				t.Errorf("%s: rolls back: %t; problems %q", c.name, mustRollBack(f), problems)
			}
			if !c.want {
				continue
			}
			back := answered(reversed(f, []store.Secret{f.outcomes[0].after}), shows(old))
			report := verdict(back)
			if s := report.Secrets[0]; !s.RolledBack || s.Consumers[0].State != Current ||
				!back.outcomes[0].after.Holds(chain{old.Cert}) ||
				!strings.Contains(fmt.Sprint(problem.Hints(report.Err())), "type of key changed") {
				t.Errorf("%s: after the rollback: %+v", c.name, report)
			}
			theirs := []store.Secret{stored("web", issued(), nil)}
			if reversed(f, theirs).outcomes[0].needsWrite() {
				t.Errorf("%s: it would write over someone else's certificate", c.name)
			}
		}
	}
}

// refusedAfterTheWrite is the first look at an endpoint that worked, and now gives the answer.
func refusedAfterTheWrite(t *testing.T, o Options, inv inventory, answer probe.Answer) facts {
	t.Helper()
	f := begin(planOf(t, o, renewing(issued(anotherKeyType)), inv))
	return answered(withBaseline(f, answered(f, probe.Answer{Chain: inv.secrets[0].Chain})), answer)
}

func TestAWaitDoesNotEndBeforeARefusalIsJudged(t *testing.T) {
	old, over := issued(aged), waitClock{elapsed: time.Minute}
	rolling := func(rollout workload.Rollout) func(*outcome) {
		return func(o *outcome) { o.rolled, o.workloads[0].Rollout = []workload.Ref{app}, rollout }
	}
	for name, c := range map[string]struct {
		options Options
		inv     inventory
		fault   probe.Fault
		edit    func(*outcome)
		rounds  int
		want    bool
	}{
		"it begins as the time is up": {Options{}, behindIngress(old), probe.Refused, nil, refusedRounds, true},
		"told not to roll back":       {Options{SkipRollback: true}, behindIngress(old), probe.Refused, nil, 1, false},
		"it cannot be reached":        {Options{}, behindIngress(old), probe.NoConnection, nil, 1, false},
		"a new Pod hangs up":          {Options{Restart: true}, inPod(old), probe.Closed, rolling(workload.UnderWay), 3, true},
		"and its rollout is stuck":    {Options{Restart: true}, inPod(old), probe.Closed, rolling(workload.Stuck), 3, true},
	} {
		f, rounds := refusedAfterTheWrite(t, c.options, c.inv, fails(c.fault)), 0
		if c.edit != nil {
			c.edit(&f.outcomes[0])
		}
		for isAwaiting := true; isAwaiting && rounds < 10; rounds++ {
			next := nextStep(f.plan, f.outcomes[0], over)
			f.outcomes[0], isAwaiting = next.outcome, len(next.awaited) > 0
		}
		if rounds != c.rounds || mustRollBack(f) != c.want {
			t.Errorf("%s: after %d rounds, rolls back: %t", name, rounds, mustRollBack(f))
		}
	}
}

func TestSilenceAfterARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		first probe.Fault
		clock waitClock
		want  bool
	}{
		"an alert stands when the time is up": {probe.Refused, waitClock{elapsed: time.Hour}, true},
		"until then an answer may come":       {probe.Refused, waitClock{time.Hour, time.Hour}, false},
		"a server hangs up as it stops":       {probe.Closed, waitClock{elapsed: time.Hour}, false},
	} {
		for _, inv := range []inventory{behindIngress(issued(aged)), inPod(issued(aged))} {
			f := refusedAfterTheWrite(t, Options{}, inv, fails(c.first))
			f.outcomes[0] = nextStep(f.plan, f.outcomes[0], waitClock{left: time.Hour}).outcome
			for range refusedRounds {
				f = answered(f, fails(probe.NoConnection))
				f.outcomes[0] = nextStep(f.plan, f.outcomes[0], c.clock).outcome
			}
			if mustRollBack(f) != c.want {
				t.Errorf("%s: rolls back: %t", name, !c.want)
			}
		}
	}
}

func TestARollbackCanBeTriedAgainAndSaysWhatIsStillBroken(t *testing.T) {
	old := issued(aged)
	f := refusedAfterTheWrite(t, Options{}, behindIngress(old), fails(probe.Refused))
	for range refusedRounds {
		f.outcomes[0] = nextStep(f.plan, f.outcomes[0], waitClock{}).outcome
	}
	report := verdict(answered(reversed(f, []store.Secret{f.outcomes[0].before}), fails(probe.Refused)))
	const want = "was put back; the stored certificate is not served for 1 of 1 host"
	if !report.Secrets[0].RolledBack || !strings.HasSuffix(fmt.Sprint(report.Err()), want) {
		t.Errorf("got %v", report.Err())
	}
	if hints := problem.Hints(report.Err()); len(hints) != 2 || !strings.Contains(hints[1], "reload or restart") {
		t.Errorf("got %q", hints)
	}
}

func TestVerdictOfAnEndpoint(t *testing.T) {
	old, renewed, foreign := issued(aged), issued(), testcert.SelfSigned("localhost")
	at, rolling := Options{Addresses: []string{"lb:443"}}, Options{RestartStale: true}
	for _, c := range []struct {
		options  Options
		inv      inventory
		answer   probe.Answer
		severity Severity
		cause    Cause
		says     string
	}{
		{Options{}, behindIngress(old), shows(renewed), "", "", ""},
		{Options{}, behindIngress(old), shows(old), Problem, NotServed, "go on waiting"},
		{rolling, behindIngress(old), shows(old), Problem, NotServed, "nothing to restart"},
		{Options{}, behindIngress(old), fails(probe.NoConnection), Problem, NotServed, "with --address"},
		{at, behindIngress(old), fails(probe.NoConnection), Problem, NotServed, "listens at lb:443"},
		{Options{}, behindIngress(old), fails(probe.Refused), Problem, NotServed, "can be reached;"},
		{at, behindIngress(old), fails(probe.NotTLS), Problem, NotServed, "check the port"},
		{Options{}, inPod(old), shows(renewed), "", "", ""},
		{Options{}, inPod(old), shows(old), Problem, NotServed, "sync-cert web -n ns --restart-stale"},
		{rolling, inPod(old), shows(old), Problem, NotServed, "kubectl logs"},
		{Options{}, inPod(old), shows(foreign), Gap, NotUnderstood, `Pod ns/web takes Secret ns/web, but port 443`},
		{Options{}, inPod(old), fails(probe.Closed), Gap, NotUnderstood, "port 443 of Deployment ns/app hangs up"},
		{Options{}, inPod(old), fails(probe.Forbidden), Gap, Unprobed, "pods/portforward"},
		{Options{}, inPod(old), fails(probe.NotTLS), Gap, Unprobed, "no handshake"},
	} {
		report := verdict(answered(begin(planOf(t, c.options, renewing(renewed), c.inv)), c.answer))
		var last Finding
		for _, last = range report.Findings {
			text := last.Text + last.Advice.String()
			if len(c.options.Addresses) > 0 && strings.Contains(text, "--address") ||
				c.options.RestartStale && strings.Contains(text, "--restart") {
				t.Errorf("a flag that was given is advised: %s", text)
			}
		}
		if last.Severity != c.severity || last.Cause != c.cause ||
			!strings.Contains(last.Text+last.Advice.String(), c.says) ||
			report.Verified != (c.severity == "") ||
			report.OK() != (c.severity != Problem) ||
			report.OK() != (report.Err() == nil) {
			t.Errorf("want %s %s %q, got %+v", c.severity, c.cause, c.says, report.Findings)
		}
	}
}

func TestTheAuditAgreesWithTheCheckByName(t *testing.T) {
	for _, c := range []struct {
		pair     *testcert.Pair
		phase    store.Phase
		severity Severity
		cause    Cause
	}{
		{issued(), store.Failed, Problem, RenewalFailed},
		{issued(), store.Stuck, Problem, RenewalFailed},
		{issued(), store.Issuing, Gap, RenewalPending},
		{issued(), store.Unknown, Gap, RenewalUnknown},
		{issued(testcert.Valid(-9*day, -day)), store.Idle, Problem, Expired},
		{issued(testcert.Valid(-80*day, day)), store.Idle, Warning, Expiring},
	} {
		for _, name := range []types.NamespacedName{web, {}} {
			inv := behindIngress(c.pair)
			inv.now, inv.issuances = time.Now(), map[types.NamespacedName]store.Issuance{
				web: {Certificate: "c", Phase: c.phase},
			}
			p, err := newPlan(Options{Secret: name, check: true}, input{}, inv)
			if err != nil {
				t.Fatal(err)
			}
			got := verdict(answered(begin(p), shows(c.pair))).Findings
			if len(got) != 1 || got[0].Severity != c.severity || got[0].Cause != c.cause || got[0].Secret != "ns/web" ||
				c.severity != Gap && !strings.Contains(got[0].Advice.String(), "cmctl") {
				t.Errorf("%q: want %s, got %+v", name, c.cause, got)
			}
		}
	}
}

func TestTheErrorOfAnAuditIsAboutAllItsSecrets(t *testing.T) {
	expired := issued(testcert.Valid(-9*day, -day))
	inv := holding(stored("a", expired, nil), stored("web", issued(), nil))
	inv.now, inv.issuances = time.Now(), map[types.NamespacedName]store.Issuance{
		web: {Certificate: "c", Phase: store.Failed},
	}
	p, err := newPlan(Options{check: true}, input{}, inv)
	if err == nil {
		err = verdict(begin(p)).Err()
	}
	hints := fmt.Sprint(problem.Hints(err))
	if fmt.Sprint(err) != "2 Secrets have a problem" || !strings.Contains(hints, "cmctl renew -n ns c") ||
		!strings.Contains(hints, "cmctl status certificate -n ns c") {
		t.Errorf("got %v %s", err, hints)
	}
}
