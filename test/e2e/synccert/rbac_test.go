package synccert

import (
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestTheRolesAreEnough(t *testing.T) {
	t.Parallel()
	t.Run("as shipped", func(t *testing.T) { testRoles(t, "kubectl-secrets-", "Verified.") })
	t.Run(
		"of the first release",
		func(t *testing.T) { testRoles(t, "first-release-", "Not verified: there may be more consumers") },
	)
}

func testRoles(t *testing.T, prefix, lastLine string) {
	s, other := newSite(t), newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	before := s.store("web", old)
	other.store("web", old)
	b := s.startBalancer(gkeV2, s.host("www"))
	s.workload("Deployment", "name: env", "", envFromWeb, "")
	nobody, reader, writer := harness.As(
		t,
		s.plane,
	), harness.As(
		t,
		s.plane,
		prefix+"sync-cert-check",
	), harness.As(
		t,
		s.plane,
		prefix+"sync-cert",
	)
	renew := s.args(s.renew(renewed, "--update-copies", "--restart")...)

	harness.Run(t, nobody, renew...).
		Exits(2, "missing permission to get secrets/web", "list ingresses.networking.k8s.io")
	harness.Run(t, reader, s.args("--check")...).Exits(0, "1 current")
	harness.Run(t, reader, s.args("web", "--check")...).Exits(0, "current")
	harness.Run(t, reader, append(renew, "--dry-run")...).Exits(0, "updated (dry run)")
	harness.Run(t, reader, renew...).
		Exits(2, "update secrets/web", "patch ingresses.networking.k8s.io/gke", "patch deployments.apps/env")
	s.wantUntouched(before)

	wait := harness.Background(t, harness.Command(t, writer, renew...))
	s.finishRollout("env", 2, func() {})
	wait().Exits(0, "restarted", lastLine).Lacks("Warning")
	harness.Must(t, serves(t.Context(), b.address.String(), s.host("www"), renewed))
	other.wantStored("web", renewed)
	harness.Run(t, writer, s.args("new", "--create", "--from", s.namespace+"/web", "--ca-file", s.file(root.CertPEM()))...).
		Exits(0, "created")
	harness.Completion(t, reader, "sync-cert", "-n", s.namespace, "n").Exits(0, "new\n")
}

func TestARoleBindingIsEnoughForOneNamespace(t *testing.T) {
	t.Parallel()
	s, edge := newSite(t), newSite(t)
	s.store("web", issue(s.host("www"), ageing))
	user := "--as=" + s.namespace
	s.kubectl("create", "rolebinding", "certs", "--clusterrole=kubectl-secrets-sync-cert", "--user="+s.namespace)
	s.run("web", user).Exits(2, "missing permission to list gateways.networking.istio.io")
	s.kubectl("create", "clusterrole", s.namespace, "--verb=list", "--resource=gateways.networking.istio.io")
	s.kubectl("create", "clusterrolebinding", s.namespace, "--clusterrole="+s.namespace, "--user="+s.namespace)
	renewed := issue(s.host("www"))
	s.run(s.renew(renewed, user)...).Exits(0, "updated")

	// A namespace that is granted the Secret, but hidden from the user, must not pass for empty.
	s.grant("Gateway", edge)
	s.run(s.renew(issue(s.host("www")), user)...).Exits(2, "forbidden", edge.namespace)
	s.wantStored("web", renewed)
}
