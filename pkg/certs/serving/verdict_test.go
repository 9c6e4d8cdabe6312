package serving

import (
	"fmt"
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
				clock := waitClock{
					elapsed:   time.Duration(i) * 10 * time.Second,
					isEndless: !c.endsWithLast || i < len(c.after)-1,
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
		if last.Severity != c.severity || last.Cause != c.cause || !strings.Contains(last.Text+last.Advice.String(), c.says) ||
			report.Verified != (c.severity == "") || report.OK() != (c.severity != Problem) ||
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
		{issued(), store.Unknown, Gap, Unlisted},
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
