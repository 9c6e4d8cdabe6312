package store

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/staticpod"
)

// Reload has a copy's server load it: by the user's command, or as a static Pod.
func (s *Store) Reload(ctx context.Context, target rotation.Copy) error {
	if s.servers.ReloadCommand == "" {
		return s.reloadStaticPod(ctx, target)
	}
	s.reporter.Start("Reloading " + target.ID)
	// The command shares the terminal, and may ask for a password.
	s.reporter.Pause()
	s.reporter.Notef("Running the reload command for %s.", target.ID)
	argv := []string{"sh", "-c", s.servers.ReloadCommand}
	if runtime.GOOS == "windows" {
		argv = []string{"cmd", "/C", s.servers.ReloadCommand}
	}
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Env = append(os.Environ(), "KUBECTL_SECRETS_HOST="+target.Host, "KUBECTL_SECRETS_CONFIG="+target.Path,
		"KUBECTL_SECRETS_CONTEXT="+s.servers.ReloadContext)
	command.Stdout, command.Stderr = s.servers.ReloadOutput, s.servers.ReloadOutput
	// A server that the command leaves running may keep its output open.
	command.WaitDelay = time.Second
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return problem.Refusef("the reload command failed for %s: %w", target.ID, err).Hintf(carriesOn)
	}
	return nil
}

const carriesOn = "the config is written: the same command carries on from here"

// planStaticPods leaves the API servers alone if there is a --reload-command.
func (s *Store) planStaticPods(ctx context.Context) {
	paths := map[string][]string{}
	for _, c := range s.onNodes() {
		paths[c.Host()] = append(paths[c.Host()], c.Path())
	}
	if len(paths) == 0 || s.servers.ReloadCommand != "" {
		return
	}
	distribution, record := s.cluster.Distribution(ctx), ""
	if s.goal.Command == rotation.Enable {
		record = distribution.ClusterConfiguration
	}
	s.staticPods = staticpod.NewPlan(distribution.Servers, paths, record)
}

// reloadStaticPod does nothing for a server that reloads by itself.
func (s *Store) reloadStaticPod(ctx context.Context, target rotation.Copy) error {
	if !s.staticPods.Covers(target.Host) {
		s.reporter.Advise(problem.Sayf("The API server that reads %s cannot be restarted from here: "+
			"unless it reloads by itself, restart it now.", target.ID))
		return nil
	}
	nodes := staticpod.Nodes{Core: s.cluster.Clients.Core, Pods: s.pods, Patience: s.goal.WaitTimeout}
	server, err := nodes.Server(ctx, target.Host)
	switch {
	case err != nil:
		return err
	case server.ConfigFlag == "":
		return s.configureStaticPod(ctx, nodes, target, server)
	case !server.NeedsRestart():
		return nil
	}
	s.reporter.Start("Restarting the API server on " + target.Host)
	if err := nodes.Restart(ctx, target.Host); err != nil {
		return problem.Refusef("%w", err).Hintf(carriesOn)
	}
	s.reporter.Notef("Restarted the API server on %s.", target.Host)
	return nil
}

func (s *Store) configureStaticPod(
	ctx context.Context, nodes staticpod.Nodes, target rotation.Copy, server staticpod.Server,
) error {
	// A server that is rolled back must have written nothing that it then cannot read, unless it has that fault
	// already.
	if target.Layout.Encrypts() && server.Ready && !s.staticPods.SomeHaveTheFlag() {
		s.showFlagLines(ctx, target.Path)
		return problem.Refusef("the API server on %s runs without the config, which already encrypts, "+
			"so a failed edit of its manifest could not safely be undone", target.Host).
			Hintf("add the lines above yourself, then run the same command again")
	}
	s.reporter.Start("Adding the config to the manifest on " + target.Host + ", and waiting for its API server")
	err := nodes.Configure(ctx, target.Host, target.Path, target.Hash.Hex())
	switch {
	case err == nil:
		s.reporter.Notef("The API server on %s now runs with the config.", target.Host)
	case ctx.Err() != nil:
		s.reporter.Notef("If %s has begun to try its new manifest, it goes on by itself, "+
			"and restores the previous one if its API server does not come back.", target.Host)
	case errors.Is(err, staticpod.ErrNotEdited):
		s.showFlagLines(ctx, target.Path)
		return problem.Refusef("%w", err).
			Hintf("mend the cause, or add the lines above yourself, and run the same command again")
	}
	return err
}

// RecordForKubeadm keeps an upgrade from dropping the flags. All servers must have them by now.
func (s *Store) RecordForKubeadm(ctx context.Context) error {
	if !s.staticPods.Records() || s.goal.DryRun {
		return nil
	}
	now := s.cluster.ObserveDistribution(ctx)
	err := now.Unread
	if err == nil {
		_, err = staticpod.Record(ctx, s.cluster.Clients.Core, now.Servers)
	}
	if err != nil {
		return problem.Refusef("the flags were not recorded in %s: %w", staticpod.KubeadmConfig, err).
			Hintf("an upgrade would drop them: mend the cause, and run the same command again")
	}
	s.cluster.ObserveDistribution(ctx)
	s.planStaticPods(ctx)
	s.reporter.Notef("Recorded the flags and the mount in %s.", staticpod.KubeadmConfig)
	return nil
}

// ExplainFlags tells how to give the config to servers that run without one, unless we do that ourselves.
func (s *Store) ExplainFlags(ctx context.Context, servers apiservers.Survey) {
	unconfigured := func(server apiservers.Server) bool { return server.Hash == "" && !server.Transforms }
	if s.goal.Command != rotation.Enable || !slices.ContainsFunc(servers.Reached(), unconfigured) ||
		s.staticPods.CoversAll() {
		return
	}
	for _, c := range s.copies {
		file := c.Path()
		if c.Host() == "" {
			s.reporter.Advise(problem.Sayf("Restart each API server with --%s=true, and with --%s set to the path "+
				"at which it sees the config.", staticpod.ReloadFlag, staticpod.ConfigFlag))
			continue
		}
		if absolute, err := filepath.Abs(file); err == nil && c.String() == file {
			file = filepath.ToSlash(absolute)
		}
		s.showFlagLines(ctx, file)
	}
}

// showFlagLines prints, once, what a manifest and kubeadm need for the config at that path of a node.
func (s *Store) showFlagLines(ctx context.Context, file string) {
	if !s.reporter.IsNew("flags for " + file) {
		return
	}
	for _, line := range staticpod.Instructions(s.cluster.Distribution(ctx).ClusterConfiguration, file) {
		s.reporter.Notef("%s", line)
	}
}
