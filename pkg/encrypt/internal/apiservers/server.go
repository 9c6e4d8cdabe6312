package apiservers

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Presence is whether a server could be asked.
type Presence string

// Only a server that is Reached has Facts.
const (
	Reached Presence = "reached"
	// Unreachable is a server that renews its Lease but did not answer.
	Unreachable Presence = "unreachable"
	// Down is a server that ran, and may come back with an old config.
	Down Presence = "down"
)

// Server is an API server that is, or was, part of the cluster.
type Server struct {
	// Name is the hostname where that is known, and otherwise the address.
	Name string
	// Aliases are its Lease's name, its Node's name and its addresses.
	Aliases  []string
	Presence Presence
	// Absence says why a server counts although it was not reached.
	Absence string
	// Named is set on an absent server whose address the user gave.
	Named bool

	Facts
	Ready           bool
	AutomaticReload bool
	// CertificateExpires is the end of the serving certificate that it showed.
	CertificateExpires time.Time

	link             *link
	certificateNames []string
}

// Is reports whether name is one of the server's names.
func (s Server) Is(name string) bool {
	return strings.EqualFold(s.Name, name) ||
		slices.ContainsFunc(s.Aliases, func(alias string) bool { return strings.EqualFold(alias, name) })
}

// Survey is the servers at one moment.
type Survey struct {
	Servers []Server
	// Doubt, if set, is why there may be servers beyond these.
	Doubt error
}

// Reached returns the servers that answered.
func (s Survey) Reached() []Server {
	return slices.DeleteFunc(slices.Clone(s.Servers), func(server Server) bool { return server.Presence != Reached })
}

// Complete reports whether every server that counts answered.
func (s Survey) Complete() bool {
	return s.Doubt == nil && len(s.Servers) > 0 && len(s.Reached()) == len(s.Servers)
}

// Earlier returns what a server's process reported in this survey, if it ran then.
func (s Survey) Earlier(server Server) (Facts, bool) {
	for _, candidate := range s.Servers {
		if candidate.Presence == Reached && candidate.SameProcess(server.Facts) {
			return candidate.Facts, true
		}
	}
	return Facts{}, false
}

// ChangeSince describes a server that started, reloaded, joined or left, and is empty if none did.
func (s Survey) ChangeSince(earlier Survey) string {
	for _, server := range s.Reached() {
		if before, same := earlier.Earlier(server); !same {
			return "API server " + server.Name + " started or joined"
		} else if !before.Reloaded.Equal(server.Reloaded) || before.Hash != server.Hash {
			return "API server " + server.Name + " reloaded its config"
		}
	}
	for _, server := range earlier.Reached() {
		if _, same := s.Earlier(server); !same {
			return "API server " + server.Name + " left"
		}
	}
	return ""
}

// LastLoad is the latest time at which any server read its config.
func (s Survey) LastLoad() time.Time {
	var last time.Time
	for _, server := range s.Servers {
		if server.Loaded().After(last) {
			last = server.Loaded()
		}
	}
	return last
}

// Addresses returns the ways to the servers that answered: direct where there is one.
func (s Survey) Addresses() []*rest.Config {
	var addresses []*rest.Config
	for _, server := range s.Reached() {
		if !slices.Contains(addresses, server.link.address) {
			addresses = append(addresses, server.link.address)
		}
	}
	return addresses
}

// MayHaveEncrypted reports whether a server could have encrypted a resource with a config that it no longer runs.
// Its cache then still lists the objects that it can no longer read. Before 1.32 the counters name no resource.
func (s Survey) MayHaveEncrypted(resource schema.GroupResource) bool {
	return slices.ContainsFunc(s.Reached(), func(server Server) bool {
		return !server.LabelsResources() && !server.Reloaded.IsZero() ||
			slices.Contains(server.EncryptedResources(), resource.String())
	})
}
