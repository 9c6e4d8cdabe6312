package rotation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// getKMSKeysToAgree returns nil once all servers have one key ID for each KMS v2 provider. Each
// must have asked its plugin since we began, or they might agree only because none has noticed
// a rotation. Our readiness checks make them ask within 20 s.
func (s situation) getKMSKeysToAgree() Action {
	writesWithKMS := slices.ContainsFunc(s.at.Layout.Writers(),
		func(key config.Key) bool { return key.Provider == config.KMSv2 })
	if s.goal.DryRun || !s.Servers.Complete() || s.hasConfig() && !writesWithKMS {
		return nil
	}
	ids, obstacle := AgreedKMSKeys(s.Servers)
	if obstacle == nil && writesWithKMS && len(ids) == 0 {
		obstacle = errors.New("no API server reports a key ID")
	}
	for _, server := range s.Servers.Servers {
		earlier, _ := s.Run.FirstServers.Earlier(server)
		for provider := range ids {
			if obstacle == nil && s.goal.Wait && !server.KMS[provider].Asked.After(earlier.KMS[provider].Asked) {
				obstacle = fmt.Errorf("API server %s has not heard from its KMS plugin again", server.Name)
			}
		}
	}
	switch {
	case obstacle == nil:
		return nil
	case s.goal.Wait && !s.timedOut():
		return Wait{For: "the API servers to agree on the KMS key"}
	}
	return refuse(ServersLag, problem.Refusef("the API servers do not agree on the KMS key: %w", obstacle).
		Hintf("check each server's KMS plugin, then run the same command again"))
}

// AgreedKMSKeys returns the hash of the key ID of each KMS v2 provider that all servers have.
func AgreedKMSKeys(survey apiservers.Survey) (map[string]string, error) {
	servers := survey.Reached()
	if len(servers) == 0 || len(servers[0].KMS) == 0 {
		return nil, nil
	}
	ids, first := map[string]string{}, servers[0]
	for _, provider := range slices.Sorted(maps.Keys(first.KMS)) {
		ids[provider] = first.KMS[provider].IDHash
		for _, server := range servers {
			switch id := server.KMS[provider].IDHash; {
			case id == "" || !server.Ready:
				// A server that cannot wrap a data key with the new ID reports it all the same, but is not ready.
				return nil, fmt.Errorf("API server %s is not ready, or has no key ID from %s", server.Name, provider)
			case id != ids[provider]:
				return nil, fmt.Errorf("for %s, %s has the key ID hash %s and %s has %s", provider, first.Name,
					ids[provider], server.Name, id)
			}
		}
	}
	return ids, nil
}

// kmsKeyIsCurrent: a KMS can rotate its key without the servers noticing, so the objects were seen to move.
// Retiring a local key takes nothing from the KMS, and only gets the warning.
func (s situation) kmsKeyIsCurrent() (string, Action) {
	if doubt := KMSDoubt(s.goal, s.Facts); doubt != "" && !s.step.retiring() {
		return "", s.unproven(doubt)
	}
	return "", nil
}

// KMSDoubt says why the rewrite may have left objects under an earlier version of a KMS's key.
func KMSDoubt(g Goal, f Facts) string {
	last := f.Run.Rewrite
	if last == nil || last.Changed+last.Unchanged == 0 {
		return ""
	}
	changed := 0
	for _, outcome := range f.Run.Log {
		if outcome.Rewritten != nil {
			changed += outcome.Rewritten.Changed
		}
	}
	ids, _ := AgreedKMSKeys(f.Servers)
	v1, v2 := writesWith(f, config.KMSv1), writesWith(f, config.KMSv2)
	if len(f.Copies) == 0 && !v1 && changed == 0 {
		// Servers that have written nothing, or cannot be asked, may use a KMS all the same.
		v2 = v2 || len(ids) > 0 || len(f.Servers.Reached()) == 0
	}
	switch unchanged := last.Changed + last.Unchanged - changed; {
	case v1 && !g.RewriteAll && unchanged > 0:
		return fmt.Sprintf("KMS v1 never marks an object as stale, so the %d unchanged ones may be under "+
			"an older KMS key; --rewrite-all forces a write", unchanged)
	case !v2 || metOlderKeyID(f, ids):
		return ""
	case g.RewriteAll:
		// Nothing tells us when the KMS rotated, so no restart can be shown to have come after that.
		return fmt.Sprintf("no object was seen under an older KMS key ID, and the API servers may still write with "+
			"the version of the key that they got at %s. If the KMS rotated it before then, the objects have moved. "+
			"If not, restart every API server and run this again", firstLoad(f.Servers).UTC().Format(time.RFC3339))
	case f.Run.Edits == nil && (changed == 0 || !metOtherProvider(f)):
		return "nothing was stale. If a KMS rotated its key but kept the key ID, or is KMS v1, " +
			"the servers cannot tell; " +
			"restart them, and force a write with --rewrite-all"
	}
	return ""
}

// writesWith goes by the config or, without one, by what the servers have written.
func writesWith(f Facts, provider config.Provider) bool {
	writers := f.Run.Rewrite.Layout.Writers()
	if len(f.Copies) == 0 {
		writers = nil
		for _, server := range f.Servers.Reached() {
			writers = append(writers, server.WritersSince(apiservers.Facts{}, "")...)
		}
	}
	return slices.ContainsFunc(writers, func(key config.Key) bool { return key.Provider == provider })
}

// metOlderKeyID reports whether a server has read under an earlier key ID during this run.
func metOlderKeyID(f Facts, current map[string]string) bool {
	for _, server := range f.Servers.Reached() {
		earlier, _ := f.Run.FirstServers.Earlier(server)
		for id := range server.KMSReadsSince(earlier) {
			if current[id.Provider] != "" && current[id.Provider] != id.Hash {
				return true
			}
		}
	}
	return false
}

// metOtherProvider reports whether the rewrite met objects that were not under a KMS v2 provider.
func metOtherProvider(f Facts) bool {
	return slices.ContainsFunc(f.Run.Rewrite.Resources, func(resource schema.GroupResource) bool {
		groups, _ := ReadsBetween(f.Run.FirstServers, f.Servers, resource)
		return slices.ContainsFunc(groups, func(g Group) bool { return g.Key.Provider != config.KMSv2 })
	})
}

// firstLoad is when the oldest of the servers' data keys may have been wrapped.
func firstLoad(survey apiservers.Survey) time.Time {
	first := survey.LastLoad()
	for _, server := range survey.Reached() {
		if server.Loaded().Before(first) {
			first = server.Loaded()
		}
	}
	return first
}
