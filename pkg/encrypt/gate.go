package encrypt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/fleet"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/retry"
)

// assessment is every server's standing at one moment.
type assessment struct {
	survey fleet.Survey
	// verdicts are in the order of the survey's servers.
	verdicts []Server
	holders  []holder
}

// demand is what an assessment asks beyond the config being loaded.
type demand struct {
	// everyCopy and probe are for servers that report no hash.
	everyCopy, probe bool
	// previousWillDo is for after a retirement: with the old keys or without, servers write alike.
	previousWillDo bool
}

func (s *session) expect(ctx context.Context, d demand) (expectation, error) {
	holders, err := s.keeper.holders(ctx, s.state)
	e := expectation{
		accepted: []state{s.state}, holders: holders,
		// A hosted control plane's servers all mount the one copy.
		needsEveryCopy: d.everyCopy && !s.hosted() && !s.supervised() && !s.options.Servers.AssumeLoaded,
		// No one can vouch for an edit that this run has only just made.
		assumed:         s.options.Servers.AssumeLoaded && !s.edited,
		acceptsPrevious: d.previousWillDo,
	}
	if s.interrupted != nil {
		e.accepted = append(e.accepted, s.interrupted.to)
	}
	if s.wroteLast() {
		e.previous, e.lastLoad = s.journal.From, s.journal.LastLoad
	}
	return e, err
}

// wroteLast reports whether the config is as this or an earlier run left it.
func (s *session) wroteLast() bool { return s.state.hash != "" && s.journal.To == s.state.hash }

func (s *session) assess(ctx context.Context, d demand) (assessment, error) {
	survey := s.fleet.Survey(ctx)
	e, err := s.expect(ctx, d)
	if err != nil {
		survey.Doubt = err
	}
	a := assessment{survey: survey}
	if !d.previousWillDo {
		a.holders = e.holders
	}
	for _, server := range survey.Servers {
		a.verdicts = append(a.verdicts, e.judge(server, nil, len(survey.Servers)))
	}
	// A supervisor's hash comes from Node annotations; only a key's name ties it to this cluster.
	needsProbe := s.supervised() || slices.ContainsFunc(survey.Reached(), func(server fleet.Server) bool { return !server.ReportsHash() })
	if d.probe && needsProbe && !s.options.DryRun && survey.Complete() && a.restartOrder() == nil {
		probes, err := s.probe(ctx, survey)
		if err != nil {
			return a, err
		}
		for i, server := range survey.Servers {
			a.verdicts[i] = e.judge(server, &probes[i], len(survey.Servers))
		}
	}
	// The record keeps the servers as they were when the pass was proven.
	if len(a.verdicts) > 0 && len(s.report.Verification) == 0 {
		s.report.Servers = a.verdicts
	}
	return a, ctx.Err()
}

// probe probes the servers that answered, in order.
func (s *session) probe(ctx context.Context, survey fleet.Survey) ([]fleet.Probed, error) {
	if err := s.clients.Require(ctx, fleet.ProbePermissions...); err != nil {
		return nil, err
	}
	if s.lock != nil {
		// One that stays is an empty Secret like any other.
		_ = fleet.RemoveProbes(ctx, s.clients)
	}
	var probes []fleet.Probed
	for _, server := range survey.Reached() {
		probes = append(probes, fleet.Probe(ctx, server, survey.Reached()))
	}
	return probes, nil
}

func (a assessment) restartOrder() []string {
	var order []string
	for _, h := range a.holders {
		if h.needsRestart {
			order = append(order, h.host)
		}
	}
	return order
}

func (a assessment) passed() bool { return a.refusal("") == nil }

// refusal names everything that stands in the way, with the way out for each kind. It is nil if nothing does.
func (a assessment) refusal(headline string) *problem.Error {
	var causes, advice []string
	add := func(cause, remedy string) {
		if causes = append(causes, cause); remedy != "" && !slices.Contains(advice, remedy) {
			advice = append(advice, remedy)
		}
	}
	if a.survey.Doubt != nil {
		add(a.survey.Doubt.Error(), "")
	}
	if order := a.restartOrder(); order != nil {
		add("some servers get the config only by restarting", "restart, one at a time: "+strings.Join(order, ", then ")+"; then run this command again")
	}
	for _, v := range a.verdicts {
		if v.State != ServerCurrent {
			add(fmt.Sprintf("API server %s %s: %s", v.Name, stateVerbs[v.State], v.Detail), remedyFor(v))
		}
	}
	if causes == nil {
		return nil
	}
	refusal := problem.Refusef("%s: %s", headline, strings.Join(causes, "; "))
	for _, remedy := range advice {
		refusal = refusal.Hintf("%s", remedy)
	}
	return refusal
}

var stateVerbs = map[ServerState]string{
	ServerDiffers: "differs", ServerUnknown: "is unproven", ServerUnreachable: "is unreachable", ServerDown: "is down",
}

func remedyFor(v Server) string {
	switch {
	case v.State == ServerDown:
		return "a server that is down may come back with the old file: start it or, if it is gone for good, pass --ignore-apiserver NAME"
	case v.State == ServerUnreachable:
		return "give each server's own address with --apiserver URL, or use a load balancer that leads to all of them"
	case v.State == ServerUnknown:
		return "give every copy with --encryption-config or, if you know that all servers have loaded it, pass --assume-loaded"
	case v.Evidence == ByTime:
		return "restart it, or pass --reload-command; if you know that it has this very config, pass --assume-loaded"
	}
	return "check that this is the server's --encryption-provider-config; if it is, let the server reload (up to a minute) or restart it, by hand or with --reload-command"
}

var gateHeadlines = map[config.Stage]string{
	config.StagePrepare:  "this is not the config that all API servers use",
	config.StageRotate:   "not every API server is proven to have loaded the new key",
	config.StageFinished: "not every API server is proven to write with the config's key",
}

// demandFor is the proof that a step needs before it is made.
func (s *session) demandFor(stage config.Stage) demand {
	// A probe speaks only for the entry that covers Secrets.
	beyondProbe := slices.ContainsFunc(s.state.layout.Patterns(), func(pattern schema.GroupResource) bool {
		return !slices.Equal(s.state.layout.Governing(pattern), s.state.layout.Governing(config.Secrets))
	})
	switch {
	case stage == config.StagePrepare:
		return demand{probe: true}
	case stage == config.StageRotate:
		return demand{everyCopy: true, probe: true}
	case s.wroteLast() && s.journal.Stage == config.StageFinished:
		return demand{probe: true, previousWillDo: true}
	}
	return demand{everyCopy: beyondProbe, probe: true}
}

// gate refuses a change unless the servers are ready for it.
func (s *session) gate(ctx context.Context, c change) (fleet.Survey, error) {
	if s.options.DryRun && s.edited {
		// No server can have loaded an edit that was only planned.
		return fleet.Survey{}, nil
	}
	d := s.demandFor(c.step.stage)
	if s.options.Servers.ReloadCommand != "" && s.wroteLast() && !s.edited && !d.previousWillDo {
		// An earlier run left its edit unloaded.
		if err := s.settle(ctx); err != nil {
			return fleet.Survey{}, err
		}
	}
	s.progress("Asking the API servers", 0, 0)
	a, err := s.assess(ctx, d)
	if err != nil {
		return a.survey, err
	}
	if refusal := a.refusal(gateHeadlines[c.step.stage]); refusal != nil {
		return a.survey, refusal
	}
	return a.survey, nil
}

var errTimeout = errors.New("timed out")

// poll calls done until it reports true, or for WaitTimeout.
func (s *session) poll(ctx context.Context, activity string, done func() (bool, error)) error {
	s.progress(activity, 0, 0)
	for deadline := time.Now().Add(s.options.Servers.WaitTimeout); ; {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return errTimeout
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// await assesses the servers until enough holds, and otherwise refuses with the diagnosis.
func (s *session) await(ctx context.Context, activity string, d demand, enough func(assessment) bool) (a assessment, err error) {
	err = s.poll(ctx, "Waiting for "+activity, func() (_ bool, err error) {
		a, err = s.assess(ctx, d)
		return err == nil && enough(a), err
	})
	if !errors.Is(err, errTimeout) {
		return a, err
	}
	headline := fmt.Sprintf("waited %s for %s", s.options.Servers.WaitTimeout, activity)
	if refusal := a.refusal(headline); refusal != nil {
		return a, refusal
	}
	return a, problem.Refusef("%s: not ready: %s", headline, strings.Join(a.notReady(), ", ")).
		Hintf("a server that cannot decrypt something in etcd never becomes ready; see its log, and docs/recovery.md")
}

func (a assessment) notReady() []string {
	var names []string
	for _, server := range a.survey.Servers {
		if !server.Ready {
			names = append(names, server.Name)
		}
	}
	return names
}
