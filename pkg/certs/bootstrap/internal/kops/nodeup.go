package kops

import (
	"io/fs"
	"os"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// nodeupConfig is what the last kops update wrote for one instance group.
type nodeupConfig struct {
	manifest.Value
	place finding.Place
}

func (s *store) readNodeupConfigs() error {
	paths, err := fs.Glob(os.DirFS(s.dir), "igconfig/*/*/nodeupconfig.yaml")
	if err != nil {
		return err
	}
	for _, path := range paths {
		document, err := s.document(path)
		if err != nil {
			return err
		}
		if document.Exists() && document.Get("CAs").IsEmpty() && document.Get("KeypairIDs").IsEmpty() {
			s.unreadable[s.place(path).File] = problem.Failf("it names no CA and no key, so it is cut short")
		}
		s.nodeup = append(s.nodeup, nodeupConfig{document, s.place(path)})
		for _, field := range []string{"KeypairIDs", "CAs"} {
			for name := range document.Fields(field) {
				s.named[name] = true
			}
		}
	}
	return nil
}

// checkNodeup compares the keysets with what nodes trust, and with the ids that they ask for when they boot.
func (s *store) checkNodeup(checker keycheck.Checker) {
	for _, config := range s.nodeup {
		promotedEarly := map[string]bool{}
		for name, bundle := range config.Fields("CAs") {
			promotedEarly[name] = s.checkTrust(checker, name, &keycheck.Item{Place: config.place, Name: "the bundle for " + name, Data: []byte(bundle.Text())})
		}
		for name, id := range config.Fields("KeypairIDs") {
			switch keys := s.keysets[name]; {
			case keys == nil || keys.primary == nil || keys.primary.id == id.Text():
			case !slices.ContainsFunc(keys.pairs, func(p *keypair) bool { return p.id == id.Text() }):
				checker.Errorf(finding.KopsKeyset, config.place, "these nodes ask for key %s of %s, which the keyset no longer has, so a new one cannot boot", id.Text(), name).
					Fixf("%s; only if that key was dropped on purpose", fixRestore).Run(s.rollOut())
			case !promotedEarly[name]:
				checker.Warnf(finding.KopsUpdatePending, config.place, "these nodes get key %s of %s, but its primary is %s", id.Text(), name, keys.primary.id).Run(s.rollOut())
			}
		}
	}
}

// checkTrust reports whether the primary was promoted before these nodes were given it to trust.
func (s *store) checkTrust(checker keycheck.Checker, name string, bundle *keycheck.Item) (promotedEarly bool) {
	keys := s.keysets[name]
	if keys == nil || keys.primary == nil || keys.primary.certificate == nil {
		return false // The keyset has a finding of its own.
	}
	trusted := checker.Certificates(bundle)
	if trusted == nil || trusted.HasKeyOf(keys.primary.certificate) {
		return false
	}
	i := slices.IndexFunc(keys.pairs, func(p *keypair) bool { return p.certificate != nil && trusted.HasKeyOf(p.certificate) })
	if i < 0 {
		checker.Errorf(finding.KopsKeyset, bundle.Place, "these nodes trust a CA (%s) that keyset %s no longer has", keycheck.Describe(trusted[0]), name).
			Fixf("%s; only if the CA was replaced on purpose", fixRestore).Run(s.rollOut())
		return false
	}
	back := keys.command("promote", keys.pairs[i].id)
	if keys.pairs[i].distrusted {
		back = keys.command("trust", keys.pairs[i].id).And(back)
	}
	checker.Warnf(finding.KopsUpdatePending, bundle.Place, "these nodes do not trust key %s of %s, which is its primary", keys.primary.id, name).
		Fixf("before you promote %s again, go back to the key that they trust, and hand out both", keys.primary.id).
		Run(back.And(s.rollOut()))
	return true
}
