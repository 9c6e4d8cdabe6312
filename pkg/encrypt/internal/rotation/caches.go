package rotation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// After etcd is restored under a running API server, that server's watch cache leaves objects out of its lists.
// Before 1.34 we list from etcd. Later servers cannot be made to, but compare each cache with etcd every five
// minutes. So a server that has lost its connection to etcd is believed once it has done that again.

const cacheCheckEvery = 5 * time.Minute

// cachesHideNothing: the lists show every object, or etcd itself is read.
func (s situation) cachesHideNothing() (string, Action) {
	proves := s.goal.Command == PruneBackups || !s.goal.Narrowed && s.readsBack()
	if s.goal.HasEtcd || s.goal.AllowUnserved || !proves {
		return "", nil
	}
	stale, unchecked := s.suspectCaches()
	var refusal *problem.Error
	switch {
	case stale != "":
		refusal = problem.Refusef("etcd seems to have been restored under running API servers, "+
			"whose caches now hide objects until you restart them: %s", stale)
	case unchecked == "":
		return "", nil
	case s.goal.DryRun && s.goal.Wait && s.goal.Rotates():
		return "", nil
	case s.goal.Wait && s.goal.Rotates() && !s.waitedFor(min(s.goal.WaitTimeout, cacheCheckEvery)*2):
		return "", Wait{
			For: "API server " + unchecked + " to compare its cache with etcd",
			Advice: []problem.Advice{
				problem.Sayf(
					"API server %s has lost its connection to etcd since it started. If etcd was restored, "+
						"its cache hides objects. "+
						"It checks that every five minutes; --etcd-endpoints avoids the wait.",
					unchecked,
				),
			},
		}
	default:
		refusal = problem.Refusef("API server %s has lost its connection to etcd since it started; "+
			"if etcd was restored, its cache hides objects", unchecked).
			Hintf("it compares the two every five minutes: run the same command again after that")
	}
	if s.goal.Rotates() && !s.step.retiring() {
		if s.Run.Rewrite == nil {
			return "", nil
		}
		return "", s.unproven(refusal.Error())
	}
	// A restart takes no key only from a server that already runs the file which it would load.
	if !s.standing.agreed() || len(s.versions()) > 1 || !all(s.Servers.Reached(), s.isKnown) {
		return "", refuse(Unproven,
			problem.Refusef("no key was taken away: %w", refusal).Hintf("to read etcd itself, %s", passEtcd))
	}
	if _, next := s.permit(request{acts: restarting, to: s.at.Version}); next != nil {
		return "", next
	}
	return "", refuse(StaleCache, problem.Refusef("no key was taken away: %w", refusal).
		Hintf("after a restore, restart the API servers one at a time; or to read etcd itself, %s", passEtcd))
}

// suspectCaches says why a cache is known to be stale, or else names a server whose cache may be.
func (s situation) suspectCaches() (stale, unchecked string) {
	readings := s.Run.ByServer
	if s.Run.ReadBack != nil {
		readings = append(slices.Clip(readings), *s.Run.ReadBack)
	}
	if slices.ContainsFunc(readings, func(r Reading) bool { return r.CacheAhead && s.changeSince(r.Moment) == "" }) {
		return "a list was newer than etcd", ""
	}
	for _, server := range s.Servers.Reached() {
		if _, outlived := s.Run.BeforeRestore.Earlier(server); outlived {
			return "etcd went back to a snapshot during this run", ""
		}
		if server.StaleCaches != nil {
			return fmt.Sprintf("API server %s found that its cache of %s differs from etcd", server.Name,
				server.StaleCaches[0]), ""
		}
		if isDoubted(server) && !s.hasCheckedCache(server) {
			unchecked = server.Name
		}
	}
	return "", unchecked
}

func (s situation) cachesMayHide() bool {
	stale, unchecked := s.suspectCaches()
	return stale+unchecked != ""
}

func isDoubted(server apiservers.Server) bool {
	return server.ChecksItsCache() && server.BrokenWatches > 0
}

func (s situation) doubtOn(server apiservers.Server) (lock.DoubtedCache, bool) {
	for _, doubt := range s.Journal.Caches {
		if apiservers.SameMoment(doubt.Started, server.Started) && doubt.BrokenWatches == server.BrokenWatches {
			return doubt, true
		}
	}
	return lock.DoubtedCache{}, false
}

func (s situation) isNewlyDoubted(server apiservers.Server) bool {
	_, recorded := s.doubtOn(server)
	return isDoubted(server) && !recorded
}

func (s situation) doubtedCaches() (doubts []lock.DoubtedCache) {
	for _, server := range filter(s.Servers.Reached(), isDoubted) {
		doubt, recorded := s.doubtOn(server)
		if !recorded {
			doubt = lock.DoubtedCache{
				Started:       server.Started,
				BrokenWatches: server.BrokenWatches,
				Checks:        map[string]int{},
			}
			for _, resource := range s.checkedResources(server) {
				doubt.Checks[resource] = server.CacheChecks[resource]
			}
		}
		doubts = append(doubts, doubt)
	}
	return doubts
}

// checkedResources are the covered ones whose cache the server has ever compared, and always Secrets.
func (s situation) checkedResources(server apiservers.Server) []string {
	resources, layout := []string{config.Secrets.String()}, s.layout()
	for _, resource := range slices.Sorted(maps.Keys(server.CacheChecks)) {
		if slices.Contains(layout.Patterns(), schema.ParseGroupResource(resource)) {
			resources = append(resources, resource)
		}
	}
	return resources
}

func (s situation) hasCheckedCache(server apiservers.Server) bool {
	doubt, recorded := s.doubtOn(server)
	return recorded && all(s.checkedResources(server), func(resource string) bool {
		return server.CacheChecks[resource] > doubt.Checks[resource]
	})
}
