package store

import (
	"cmp"
	"context"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/distro"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

func (s *Store) onNodes() (copies []*configCopy) {
	for _, c := range s.copies {
		if c.OnNode {
			copies = append(copies, c)
		}
	}
	return copies
}

// NeedsPods reports whether reading the config starts Pods on the nodes.
func (s *Store) NeedsPods() bool { return s.onNodes() != nil }

// WasFound reports whether the cluster itself told where the config is.
func (s *Store) WasFound() bool { return s.auto && s.HasConfig() }

// WasEnabled reports whether the static Pods show that encryption has been turned on before.
func (s *Store) WasEnabled() bool { return s.staticPods.WasEnabled() }

// RequirePods names any permission that the Pods lack.
func (s *Store) RequirePods(ctx context.Context) error {
	needed := s.pods.Permissions()
	if s.staticPods.Records() && !s.goal.DryRun {
		needed = append(needed, staticpod.RecordPermission)
	}
	err := s.cluster.Clients.Require(ctx, needed...)
	if err == nil {
		return nil
	}
	var overSSH []distro.Copy
	for _, c := range s.onNodes() {
		overSSH = append(overSSH, distro.Copy{Node: c.Host(), Path: c.Path()})
	}
	return problem.Failf("%w", err).Hintf("to do without Pods, pass %s", distro.SSHFlags(overSSH))
}

// RemoveLeftovers needs the Lease. It also outwaits a node that is still trying out a manifest.
func (s *Store) RemoveLeftovers(ctx context.Context) error {
	var nodes []string
	for _, c := range s.onNodes() {
		nodes = append(nodes, c.Host())
	}
	if nodes == nil {
		return nil
	}
	s.reporter.Start("Waiting for the Pods of earlier runs to end")
	return s.pods.Sweep(ctx, nodes)
}

// Describe says where the config is and, if the run has an intent, what it will do there.
func (s *Store) Describe(ctx context.Context, intent string) {
	distribution, place := s.cluster.Distribution(ctx), "is"
	if s.staticPods.Configures() && !s.WasEnabled() {
		place = "will be"
	}
	say := s.reporter.Notef
	s.reporter.Pause()
	say("The distribution is %s. The encryption config %s at:", cmp.Or(string(distribution.Recognise()), "unknown"),
		place)
	for _, address := range s.options.Locations {
		say("  %s", address)
	}
	if s.goal.Command != "" && !s.staticPods.Enables() {
		defer s.reporter.Warn(distribution.Warnings()...)
	}
	if intent == "" {
		return
	}
	if s.goal.DryRun {
		say("Without --dry-run, this would:")
	} else {
		say("This will:")
	}
	if s.NeedsPods() {
		say("  - start short-lived Pods in %s to reach each copy", s.pods.Namespace())
	}
	say("  - %s", intent)
	for _, c := range s.joining {
		say("  - give the config to %s", c)
	}
	if !s.goal.Edits() {
		return
	}
	for _, step := range append(s.staticPods.Steps(), s.supervisorSteps(len(distribution.ControlPlane))...) {
		say("  - %s", step)
	}
	if s.staticPods.TakesTheAPIAway() {
		say(
			"This is the only API server, so the API will be away for up to a few minutes at each restart. " +
				"Running Pods carry on.",
		)
	} else if s.staticPods.Restarts() {
		say(
			"A client that uses one server's own address, and no load balancer, " +
				"loses the API while that server restarts.",
		)
	}
}

// supervisorSteps say how the servers of k3s or RKE2 will get each change.
func (s *Store) supervisorSteps(servers int) []string {
	switch {
	case s.supervisor == nil:
		return nil
	case s.servers.ReloadCommand != "":
		return []string{"restart the servers with --reload-command after each change of the config, one at a time"}
	case servers > 1:
		return []string{"stop after each change of the config, until you have restarted the other servers; " +
			"--reload-command does that for you"}
	}
	return []string{"wait up to a minute after each change of the config, for the API server to reload it"}
}
