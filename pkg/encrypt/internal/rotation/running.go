package rotation

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

// From 1.34 a server gives the hash of the config that it runs. An older one does not. All that can be known
// of it is which file it was started with, whether it loaded that after it was written, and what a probe shows
// of its key for Secrets.

// isKnown reports whether a server runs a config whose keys we have, by their bytes.
func (s situation) isKnown(server apiservers.Server) bool {
	_, known := s.runs(server)
	return known
}

// UnknownServers are those that answer, and are not shown to run a config whose keys we have.
func UnknownServers(g Goal, f Facts) []apiservers.Server {
	if len(f.Copies) == 0 {
		return nil
	}
	at, _ := Locate(g, f)
	s := situation{goal: g, Facts: f, at: at}
	return filter(f.Servers.Reached(), func(server apiservers.Server) bool { return !s.isKnown(server) })
}

// runs returns the config that a server runs. For the one before our last edit, a copy stands in where no
// backup has it: the edit took away no key that was needed. Under a supervisor it has no Config.
func (s situation) runs(server apiservers.Server) (source backups.Source, known bool) {
	switch {
	case server.Presence != apiservers.Reached:
		return source, false
	case s.Traits.Supervised, server.Unconfigured():
		return backups.Source{Config: &config.Config{}}, true
	case server.Hash != "":
		return s.sourceWith(server.Hash)
	}
	own, tied := s.copyReadBy(server)
	switch edited := slices.ContainsFunc(s.Copies, func(c Copy) bool { return c.Hash == s.Journal.To }); {
	case edited && !server.Loaded().After(s.Journal.LastLoad) && s.Journal.Knew(server.Loaded()):
		return s.sourceWith(s.Journal.From)
	case tied && s.loadedInTime(server), s.goal.AssumeLoaded:
		return backups.Source{Name: own.ID, Config: own.File}, true
	case edited && s.Journal.Knew(server.Loaded()):
		return s.sourceWith(s.Journal.From)
	}
	return source, false
}

func (s situation) sourceWith(hash config.Hash) (backups.Source, bool) {
	for _, c := range s.Copies {
		if hash == c.Hash || hash == c.Unmarked {
			return backups.Source{Name: c.ID, Config: c.File}, true
		}
	}
	for _, source := range s.sources() {
		if source.Config != nil && source.Config.Hash() == hash {
			return source, true
		}
	}
	for _, edit := range s.Run.Edits {
		for _, v := range []Version{edit.From, edit.To} {
			if v.Hash == hash {
				return backups.Source{Name: decrypt.OwnConfig, Config: v.File}, true
			}
		}
	}
	for _, c := range s.Copies {
		if hash == s.Journal.From && c.Hash == s.Journal.To {
			return backups.Source{Name: c.ID, Config: c.File}, true
		}
	}
	return backups.Source{}, false
}

// sources are the copies, then the backups from the newest, then the others.
func (f Facts) sources() (sources []backups.Source) {
	for _, c := range f.Copies {
		if c.File != nil && c.Hash != "" {
			sources = append(sources, backups.Source{Name: c.ID, Config: c.File, Keys: c.File.Materials()})
		}
	}
	for _, backup := range slices.Backward(f.Backups) {
		sources = append(sources, backup)
	}
	return append(sources, f.OtherSources...)
}

// copyReadBy returns the copy that a server is shown to read, or else the likeliest one.
func (s situation) copyReadBy(server apiservers.Server) (own Copy, shown bool) {
	own = s.Copies[0]
	for _, c := range s.Copies {
		if i := s.serverOf(c); i >= 0 && s.Servers.Servers[i].Name == server.Name {
			own = c
		}
	}
	return own, s.Traits.FoundThroughServers || s.Traits.SharedCopy || s.wasStartedWithACopy(server)
}

// wasStartedWithACopy counts processes, since two servers on one host can start at the same moment.
func (s situation) wasStartedWithACopy(server apiservers.Server) bool {
	processes := map[[2]string]bool{}
	for _, c := range s.Copies {
		for _, reader := range c.Readers {
			if apiservers.SameMoment(reader.Started, server.Started) {
				processes[[2]string{c.Host, reader.PID}] = true
			}
		}
	}
	return len(processes) > 0 && len(processes) >= len(s.startedAt(server.Started))
}

func (s situation) startedAt(start time.Time) []apiservers.Server {
	return filter(s.Servers.Reached(), func(server apiservers.Server) bool {
		return apiservers.SameMoment(server.Started, start)
	})
}

// readersOf returns the servers that may have been started with a copy.
func (s situation) readersOf(c Copy) []apiservers.Server {
	return filter(s.Servers.Servers, func(server apiservers.Server) bool {
		return slices.ContainsFunc(c.Readers,
			func(r location.Reader) bool { return apiservers.SameMoment(r.Started, server.Started) })
	})
}

// anotherClustersCopies are read by a process that is none of these servers, although all of them have answered.
func (s situation) anotherClustersCopies() []Copy {
	return filter(s.Copies,
		func(c Copy) bool { return s.Servers.Complete() && c.Readers != nil && s.readersOf(c) == nil })
}

// serverOf returns the index of the one server that reads a copy or runs on its host, or -1.
func (s situation) serverOf(c Copy) int {
	if readers := s.readersOf(c); len(readers) == 1 {
		return slices.IndexFunc(s.Servers.Servers,
			func(server apiservers.Server) bool { return server.Name == readers[0].Name })
	}
	if slices.ContainsFunc(s.Copies, func(other Copy) bool { return other.Host == c.Host && other.ID != c.ID }) {
		return -1
	}
	return slices.IndexFunc(s.Servers.Servers, func(server apiservers.Server) bool { return server.Is(c.Host) })
}

// needsOwnCopy is true where the probe cannot show what matters: a key that only reads, or another entry's.
func (s situation) needsOwnCopy() bool {
	switch c := s.step.change; {
	case s.step.rewrite:
		return s.beyondSecrets()
	case c != nil:
		return c.Edit.Kind.Stage() == config.StageRotate
	}
	edited := s.Run.Edits != nil && (s.Journal.Stage != config.StageRotate || s.beyondSecrets())
	return s.at.Phase == lock.Prepared || edited
}

// lacksOwnCopy is true of a server that may have loaded a file which we never saw. Beside no other server,
// the probe after the next edit shows that in time.
func (s situation) lacksOwnCopy(server apiservers.Server) bool {
	_, shown := s.copyReadBy(server)
	return !shown && !s.Traits.Supervised && !s.goal.AssumeLoaded && len(s.Servers.Servers) > 1
}

// beyondSecrets reports whether the config has keys for more than the entry that covers Secrets.
func (s situation) beyondSecrets() bool {
	layout := s.at.Layout
	return slices.ContainsFunc(layout.Patterns(), func(pattern schema.GroupResource) bool {
		return !slices.Equal(layout.Governing(pattern), layout.Governing(config.Secrets))
	})
}

func (s situation) loadedInTime(server apiservers.Server) bool {
	const startUncertainty = time.Second
	if s.Journal.To == s.at.Hash && !server.Loaded().After(s.Journal.LastLoad) {
		return false
	}
	written := s.writtenFor(server)
	return server.Reloaded.After(written) || server.Started.Add(startUncertainty).After(written)
}

// writtenFor returns the time of a server's own copy, or of the latest where that is not known.
func (s situation) writtenFor(server apiservers.Server) (latest time.Time) {
	for _, c := range s.Copies {
		i := s.serverOf(c)
		switch {
		case i >= 0 && s.Servers.Servers[i].Name == server.Name, i < 0 && c.ServerURL != "" && server.Is(c.ServerURL):
			return c.Written
		case c.Written.After(latest):
			latest = c.Written
		}
	}
	return latest
}
