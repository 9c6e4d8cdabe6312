package apiservers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// A server renews its Lease every 10 s. The Lease itself lasts an hour, shutdown or not.
const (
	renewedWithin = 15 * time.Second
	liveWithin    = 35 * time.Second
)

// members is who the cluster says its servers are.
type members struct {
	leases []identity
	// nodes are the control-plane Nodes.
	nodes []node
}

type identity struct {
	name, hostname string
	age            time.Duration
}

type node struct {
	name string
	// aliases are its hostname and addresses.
	aliases []string
}

func (i identity) idHash() string { return string(config.HashOf([]byte(i.name))) }
func (i identity) live() bool     { return i.age < liveWithin }

// runsOn compares first labels: a Node's name is often the hostname with a domain.
func (i identity) runsOn(n node) bool {
	short := func(name string) string { first, _, _ := strings.Cut(name, "."); return strings.ToLower(first) }
	return slices.ContainsFunc(append([]string{n.name}, n.aliases...),
		func(name string) bool { return short(name) == short(i.hostname) })
}

func (r members) server(i identity) Server {
	s := Server{Name: cmp.Or(i.hostname, i.name), Aliases: []string{i.name}}
	for _, n := range r.nodes {
		if i.runsOn(n) {
			s.Aliases = append(append(s.Aliases, n.name), n.aliases...)
		}
	}
	return s
}

// identify finds a server's Lease by its ID. Before 1.34 a server may not tell that,
// which leaves its Node's address and the one hostname in its certificate.
func (r members) identify(s Server) int {
	if s.IDHash != "" {
		return slices.IndexFunc(r.leases, func(i identity) bool { return i.idHash() == s.IDHash })
	}
	var byCertificate []int
	for index, i := range r.leases {
		if slices.ContainsFunc(s.Aliases, r.server(i).Is) {
			return index
		}
		if slices.Contains(s.certificateNames, i.hostname) {
			byCertificate = append(byCertificate, index)
		}
	}
	if len(byCertificate) == 1 {
		return byCertificate[0]
	}
	return -1
}

// account names the servers that answered, and adds those that should have.
func (r members) account(reached []Server) []Server {
	servers := slices.Clone(reached)
	claimed := make([]bool, len(r.leases))
	claim := func(s *Server, lease int) {
		known := r.server(r.leases[lease])
		s.Name, s.Aliases, claimed[lease] = known.Name, append(known.Aliases, s.Aliases...), true
	}
	var anonymous []int
	for i := range servers {
		// Only an ID is proof; a guess must not explain away a Lease that no one renews.
		if lease := r.identify(servers[i]); lease >= 0 &&
			(servers[i].IDHash != "" || r.leases[lease].live() && !claimed[lease]) {
			claim(&servers[i], lease)
		} else if servers[i].IDHash == "" {
			anonymous = append(anonymous, i)
		}
	}
	var open []int
	for lease, i := range r.leases {
		if !claimed[lease] && i.live() {
			open = append(open, lease)
		}
	}
	// The freshest Leases are the likeliest to belong to those that answered.
	slices.SortFunc(open, func(a, b int) int { return cmp.Compare(r.leases[a].age, r.leases[b].age) })
	switch {
	case len(anonymous) == 1 && len(open) == 1:
		claim(&servers[anonymous[0]], open[0])
	case len(anonymous) >= len(open):
	case len(anonymous) == 0 || r.leases[open[len(anonymous)]].age > renewedWithin:
		for _, lease := range open[len(anonymous):] {
			servers = append(servers, r.absent(r.leases[lease]))
		}
	default:
		servers = append(servers, r.oneOf(open))
	}
	for lease, i := range r.leases {
		if !claimed[lease] && !i.live() {
			servers = append(servers, r.absent(i))
		}
	}
	return append(servers, r.nodesWithoutLease()...)
}

func (r members) absent(i identity) Server {
	s := r.server(i)
	s.Presence, s.Absence = Unreachable, "its Lease is fresh, but it did not answer"
	if !i.live() {
		s.Presence, s.Absence = Down, fmt.Sprintf("its Lease was last renewed %s ago", i.age.Round(time.Second))
	}
	return s
}

func (r members) oneOf(leases []int) Server {
	names := make([]string, len(leases))
	for i, lease := range leases {
		names[i] = r.server(r.leases[lease]).Name
	}
	slices.Sort(names)
	return Server{
		Name:     strings.Join(names, " or "),
		Presence: Unreachable,
		Absence:  "more Leases are fresh than servers answered",
	}
}

// nodesWithoutLease are servers that have been down for over an hour. Where Nodes are not
// named after their hosts, a Lease without a Node makes up for a Node without a Lease.
func (r members) nodesWithoutLease() []Server {
	var missing []Server
	for _, n := range r.nodes {
		if !slices.ContainsFunc(r.leases, func(i identity) bool { return i.runsOn(n) }) {
			missing = append(
				missing,
				Server{
					Name:     n.name,
					Aliases:  n.aliases,
					Presence: Down,
					Absence:  "it is a control-plane Node, but has no API server Lease",
				},
			)
		}
	}
	spare := 0
	for _, i := range r.leases {
		if !slices.ContainsFunc(r.nodes, i.runsOn) {
			spare++
		}
	}
	if len(missing) <= spare {
		return nil
	}
	return missing
}
