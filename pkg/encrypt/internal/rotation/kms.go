package rotation

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// getKMSKeysToAgree returns nil once all servers have one key ID for each KMS v2 provider. Each
// must have asked its plugin since we began, or they might agree only because none has noticed
// a rotation. Our readiness checks make them ask within 20 s.
func (s situation) getKMSKeysToAgree() Action {
	writesWithKMS := slices.ContainsFunc(s.at.Layout.Writers(), func(key config.Key) bool { return key.Provider == config.KMSv2 })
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
				return nil, fmt.Errorf("for %s, %s has the key ID hash %s and %s has %s", provider, first.Name, ids[provider], server.Name, id)
			}
		}
	}
	return ids, nil
}

// KMSWarning is for a KMS that may have rotated its key without the servers noticing. Objects
// that move from a local key are always noticed.
func KMSWarning(g Goal, f Facts, unchanged int) string {
	if g.RewriteAll || unchanged == 0 || f.Run.Rewrite == nil {
		return ""
	}
	writers := f.Run.Rewrite.Layout.Writers()
	if len(f.Copies) == 0 {
		writers = nil
		for _, server := range f.Servers.Reached() {
			writers = append(writers, server.WritersSince(apiservers.Facts{}, "")...)
		}
	}
	uses := func(provider config.Provider) bool {
		return slices.ContainsFunc(writers, func(key config.Key) bool { return key.Provider == provider })
	}
	ids, _ := AgreedKMSKeys(f.Servers)
	switch {
	case uses(config.KMSv1):
		return fmt.Sprintf("KMS v1 never marks an object as stale, so the %d unchanged ones may be under an older KMS key; --rewrite-all forces a write", unchanged)
	case f.Run.Rewrite.Changed == 0 && f.Run.Edits == nil && (uses(config.KMSv2) || len(ids) > 0 || len(f.Servers.Reached()) == 0):
		return "nothing was stale. If a KMS rotated its key but kept the key ID, or is KMS v1, the servers cannot tell; --rewrite-all forces a write"
	}
	return ""
}
