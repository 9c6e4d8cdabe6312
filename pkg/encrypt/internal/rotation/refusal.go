package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

func (s situation) refuseFor(headline string) Refuse {
	cause := ServersLag
	if s.standing.onlyUnknown() {
		cause = Unproven
	} else if !s.ours() && s.at.Unfinished == nil && s.standing.someDiffers() {
		cause = ForeignConfig
	}
	return refuse(cause, s.obstacles(headline))
}

// obstacles names every server that stands in the way, with the way out for each kind.
func (s situation) obstacles(headline string) *problem.Error {
	var causes []string
	var advice []problem.Advice
	if s.standing.Doubt != nil {
		causes = append(causes, s.standing.Doubt.Error())
	}
	if order := s.standing.RestartOrder; order != nil {
		causes = append(causes, "some servers get the config only by restarting")
		advice = append(advice,
			problem.Sayf("restart, one at a time: %s; then run this command again", strings.Join(order, ", then ")))
	}
	for i, v := range s.standing.Verdicts {
		if v.State == Current {
			continue
		}
		causes = append(causes, fmt.Sprintf("API server %s %s: %s", v.Name, stateVerbs[v.State], v.Detail))
		if remedy := s.remedy(s.Servers.Servers[i], v); !remedy.IsZero() {
			advice = append(advice, remedy)
		}
	}
	return problem.Refusef("%s: %s", headline, strings.Join(causes, "; ")).With(problem.Distinct(advice)...)
}

var stateVerbs = map[State]string{
	Differs:     "differs",
	Unknown:     "is unproven",
	Unreachable: "is unreachable",
	Down:        "is down",
}

func (s situation) remedy(server apiservers.Server, v Verdict) problem.Advice {
	const mayComeBack = "a server that is down may come back with the old file: start it or, if it is gone for good, "
	const checkFile = "check that this is the server's --encryption-provider-config"
	switch lacking := s.usedButLacking(server); {
	case server.Named:
		return problem.Sayf(mayComeBack + "pass --ignore-apiserver with the name shown")
	case v.State == Down && s.Traits.Supervised:
		return problem.Sayf("start the server that is down or, if it is gone for good, " +
			"delete its Node and pass --ignore-apiserver NAME")
	case v.State == Down && s.Traits.SharedCopy:
		return problem.Sayf(mayComeBack + "pass --ignore-apiserver NAME. " +
			"With permission to get the Pods beside the config's Secret, one whose Pod is gone is passed over")
	case v.State == Down:
		return problem.Sayf(mayComeBack + "pass --ignore-apiserver NAME")
	case v.State == Unreachable:
		return problem.Sayf(
			"give each server's own address with --apiserver URL, or use a load balancer that leads to all of them")
	case v.State == Unknown:
		return problem.Sayf(giveOwnCopy)
	case server.Unconfigured() && (s.goal.Command == Recover || s.goal.Command != Enable && s.at.Layout.Encrypts() &&
		s.Traits.FoundThroughServers && !s.Traits.Supervised):
		return s.flagAdvice(server)
	case lacking != nil && !s.lagsBehindOurEdit(server):
		return problem.Advise(fmt.Sprintf("do not restart %s, and do not let it load this file: "+
			"it has used %s, which the file lacks. To put that back", v.Name, List(lacking)), Recover.run())
	case s.Traits.Supervised && slices.ContainsFunc(s.Copies, func(c Copy) bool { return c.NeedsRestart }):
		// The order of restarts is the whole remedy: any other can keep a server from starting.
		return problem.Advice{}
	case s.mayAdviseRestart() && v.Evidence == ByTime:
		return problem.Sayf(
			"restart it, or pass --reload-command; if you know that it has this very config, pass --assume-loaded")
	case s.mayAdviseRestart():
		return problem.Sayf(checkFile + ", and that it has this file; " +
			"then let it reload (up to a minute) or restart it, by hand or with --reload-command")
	}
	remedy := checkFile + ", in this cluster. If someone changed the file, " +
		"restart nothing until you are sure that it has every key that it had, with the same bytes"
	if v.Evidence == ByTime {
		remedy += ", which status shows with --etcd-endpoints; if it was only copied or touched, pass --assume-loaded"
	}
	return problem.Advice{Text: remedy}
}

// lagsBehindOurEdit is true if keys that the server has used may be ones that we retired.
func (s situation) lagsBehindOurEdit(server apiservers.Server) bool {
	if server.ReportsHash() {
		return s.ours() && (server.Hash == s.Journal.From || s.Traits.Supervised)
	}
	return s.ours() && (s.Journal.Stage == config.StageFinished || !server.Reloaded.IsZero())
}

// usedButLacking returns the keys that a server has decrypted or encrypted with since its start and that the config
// lacks.
func (s situation) usedButLacking(server apiservers.Server) []config.Key {
	used := server.ReadsSince(apiservers.Facts{}, "")
	for _, key := range server.WritersSince(apiservers.Facts{}, "") {
		used[key]++
	}
	var lacking []config.Key
	for _, key := range apiservers.SortedKeys(used) {
		if !apiservers.Includes(s.at.Layout.Keys(), key) && s.at.Hash != "" {
			lacking = append(lacking, key)
		}
	}
	return lacking
}

func (s situation) hashDifference(server apiservers.Server) string {
	switch {
	case server.Hash == "":
		return "it runs without an encryption config"
	case server.Hash == s.Journal.From && s.Journal.To == s.at.Hash:
		return "it still has the previous config" + s.reloadTrouble(server)
	case server.ReloadFailed.After(server.Loaded()):
		return "it has the config " + server.Hash.Short() + s.reloadTrouble(server)
	}
	return fmt.Sprintf("it loaded the config %s, not this one (%s)", server.Hash.Short(),
		cmp.Or(s.at.Hash.Short(), "which does not exist"))
}

// reloadTrouble speaks of a restart only for a config that we wrote, since another may lack a key.
func (s situation) reloadTrouble(server apiservers.Server) string {
	switch {
	case server.ReloadFailed.After(server.Loaded()):
		return "; it rejects the file that it finds, as its log will say"
	case !server.AutomaticReload && s.ours():
		return "; automatic reload is off, so it needs a restart"
	}
	return ""
}
