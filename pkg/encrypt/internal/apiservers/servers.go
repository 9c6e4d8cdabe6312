// Package apiservers finds a cluster's API servers, and asks each what it loaded and writes with.
package apiservers

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/retry"
)

// Options say where else to look, and whom not to miss.
type Options struct {
	// URLs are servers' own addresses.
	URLs []string
	// Ignore names servers that are gone for good.
	Ignore []string
	// Hosted control planes have no Nodes, and get new names at each rollout. Pods shows which of those are gone.
	Hosted bool
	Pods   HostingPods
}

// HostingPods returns the names of the Pods beside a hosted control plane's config, or none if it may not.
type HostingPods func(context.Context) []string

// Finder keeps a connection to each server between surveys.
type Finder struct {
	options Options
	clients *kube.Clients
	base    *rest.Config
	now     func() time.Time
	links   []*link

	mu      sync.Mutex
	configs map[[2]string]*rest.Config
	// silent has the published addresses that timed out, which are private to the cluster.
	silent map[string]bool
}

// New returns a Finder for the servers behind base. now is the API server's clock.
func New(clients *kube.Clients, base *rest.Config, now func() time.Time, options Options) *Finder {
	return &Finder{
		options: options,
		clients: clients,
		base:    base,
		now:     now,
		configs: map[[2]string]*rest.Config{},
		silent:  map[string]bool{},
	}
}

// Close ends the connections.
func (f *Finder) Close() {
	for _, l := range f.links {
		l.close()
	}
}

// Survey asks every server that it can find. It does not fail: what it could not learn
// shows as a server that is absent, or as Doubt.
func (f *Finder) Survey(ctx context.Context) Survey {
	var (
		r         members
		doubt     error
		published []string
		reading   sync.WaitGroup
	)
	reading.Go(func() { r, doubt = f.readMembers(ctx) })
	reading.Go(func() { published = f.publishedAddresses(ctx) })
	known := f.askAgain(ctx)
	reading.Wait()
	if doubt == nil && len(r.leases) == 0 && len(f.options.URLs) == 0 {
		doubt = errors.New(
			"the API servers have no identity Leases, so they cannot be counted; name each with --apiserver")
	}
	reached, failures := f.reach(ctx, r, known, published)
	for attempt := 0; attempt < 3 && failures.dropped; attempt++ {
		reached, failures = f.reach(ctx, r, f.askAgain(ctx), f.publishedAddresses(ctx))
	}
	if len(reached) == 0 {
		doubt = cmp.Or(failures.viaBase, doubt, errors.New("no API server answered"))
	}
	if f.awaitsLastRenewal(r, reached) && retry.Sleep(ctx, renewedWithin) == nil {
		r, doubt = f.readMembers(ctx)
	}
	servers := withNamed(r.account(reached), failures.named)
	gone := slices.Concat(f.options.Ignore, f.withoutPods(ctx, r))
	survey := Survey{
		Doubt:   doubt,
		Servers: slices.DeleteFunc(servers, func(s Server) bool { return excused(s, r, gone) }),
	}
	slices.SortStableFunc(survey.Servers, func(a, b Server) int { return cmp.Compare(a.Name, b.Name) })
	return survey
}

// withNamed adds the servers that the user named and that did not answer. Such a server
// counts even when the cluster has forgotten it.
func withNamed(servers, unanswered []Server) []Server {
	for _, named := range unanswered {
		i := slices.IndexFunc(servers, func(s Server) bool {
			return s.Presence != Reached && !s.Named && slices.ContainsFunc(named.Aliases, s.Is)
		})
		if i < 0 {
			servers = append(servers, named)
		} else {
			servers[i].Aliases, servers[i].Named = append(servers[i].Aliases, named.Name), true
		}
	}
	return servers
}

// excused never lets off a server that still renews its Lease: that one is not gone.
func excused(s Server, r members, gone []string) bool {
	if s.Presence == Reached ||
		slices.ContainsFunc(r.leases, func(i identity) bool { return s.Is(i.name) && i.age < renewedWithin }) {
		return false
	}
	return slices.ContainsFunc(gone, s.Is)
}

// withoutPods returns the Leases of hosted servers whose Pods are gone. Silence alone shows nothing, since a server
// may be paused or cut off. Neither does a missing Pod, unless a server that runs is found among the Pods.
func (f *Finder) withoutPods(ctx context.Context, r members) (gone []string) {
	if f.options.Pods == nil ||
		!slices.ContainsFunc(r.leases, func(i identity) bool { return i.age >= renewedWithin }) {
		return nil
	}
	pods := f.options.Pods(ctx)
	// A Pod's hostname is its name, cut to 63 characters.
	hasPod := func(i identity) bool {
		return slices.ContainsFunc(pods,
			func(pod string) bool { return strings.TrimRight(pod[:min(len(pod), 63)], "-.") == i.hostname })
	}
	if !slices.ContainsFunc(r.leases, func(i identity) bool { return i.live() && hasPod(i) }) {
		return nil
	}
	for _, i := range r.leases {
		if !hasPod(i) {
			gone = append(gone, i.name)
		}
	}
	return gone
}

// awaitsLastRenewal reports whether an ignored server may have stopped only moments ago.
func (f *Finder) awaitsLastRenewal(r members, reached []Server) bool {
	servers := r.account(reached)
	return slices.ContainsFunc(r.leases, func(i identity) bool {
		return i.age < renewedWithin && slices.ContainsFunc(f.options.Ignore, r.server(i).Is) &&
			slices.ContainsFunc(servers, func(s Server) bool { return s.Presence == Unreachable })
	})
}

type failures struct {
	viaBase error
	// dropped is set if a server answered but then lost its connection.
	dropped bool
	// named are the servers in Options.URLs that did not answer.
	named []Server
}

// askAgain returns the servers that still answer on their links.
func (f *Finder) askAgain(ctx context.Context) (reached []Server) {
	answers := make([]Server, len(f.links))
	var asking sync.WaitGroup
	for i, l := range f.links {
		asking.Go(func() { answers[i], _ = ask(ctx, l) }) // One that fails is sought anew.
	}
	asking.Wait()
	for _, s := range answers {
		if s.Presence == Reached {
			reached = adopt(reached, s)
		}
	}
	return reached
}

func (f *Finder) reach(
	ctx context.Context, r members, known []Server, published []string,
) (reached []Server, failed failures) {
	urls := f.options.URLs
	// A lone published address leads where the kubeconfig's does.
	if len(urls) == 0 && len(published) > 1 {
		urls = published
	}
	reached, failed.named = f.reachDirectly(ctx, known, urls)
	// A server that is not ready is neither published nor behind the load balancer.
	if len(f.options.URLs) == 0 && len(r.leases) > max(1, len(reached)) {
		reached, _ = f.reachDirectly(ctx, reached, f.mirrorPodAddresses(ctx))
	}

	// Through a load balancer that picks at random, this many connections in a row that
	// find no one new leave under one chance in ten thousand of a server missed.
	patience := 10 * max(1, len(slices.DeleteFunc(slices.Clone(r.leases), func(i identity) bool { return !i.live() })))
	missing := func() bool {
		return len(reached) == 0 ||
			slices.ContainsFunc(r.account(reached), func(s Server) bool { return s.Presence == Unreachable })
	}
	for fruitless, broken := 0, 0; missing() && fruitless < patience && broken < 3 && ctx.Err() == nil; fruitless++ {
		s, err := connect(ctx, f.base, false)
		failed.viaBase = err
		if err != nil {
			broken++
			continue
		}
		count := len(reached)
		reached, broken = adopt(reached, s), 0
		if len(reached) > count {
			fruitless = 0
		}
	}

	// Asking each again shows that all are up at once: one that restarted is not two servers.
	f.links = nil
	var up []Server
	for _, s := range reached {
		var err error
		s.Ready, s.AutomaticReload, err = s.link.readiness(ctx)
		if err != nil {
			s.link.close()
			failed.dropped = true
		} else {
			up, f.links = append(up, s), append(f.links, s.link)
		}
	}
	return up, failed
}

func (f *Finder) reachDirectly(ctx context.Context, known []Server, urls []string) (reached, unanswered []Server) {
	reached = known
	var mu sync.Mutex
	var dialling sync.WaitGroup
	for _, address := range slices.DeleteFunc(slices.Clone(urls), func(address string) bool {
		return f.silent[address] || slices.ContainsFunc(known, func(s Server) bool { return s.link.direct && s.link.address.Host == address })
	}) {
		dialling.Go(func() {
			s, err := connect(ctx, f.configFor(address, serviceName), true)
			if errors.As(err, new(x509.HostnameError)) {
				s, err = connect(ctx, f.configFor(address, f.base.ServerName), true)
			}
			mu.Lock()
			defer mu.Unlock()
			switch timeout, ok := errors.AsType[*url.Error](err); {
			case err == nil:
				reached = adopt(reached, s)
			case len(f.options.URLs) > 0:
				named, _ := url.Parse(address) // The options were validated.
				unanswered = append(unanswered, Server{
					Name: address, Aliases: []string{named.Host, named.Hostname()}, Presence: Unreachable, Named: true,
					Absence: "it was named with --apiserver, but did not answer: " + err.Error(),
				})
			case ok && timeout.Timeout():
				f.silent[address] = true
			}
		})
	}
	dialling.Wait()
	return reached, unanswered
}

func connect(ctx context.Context, address *rest.Config, direct bool) (Server, error) {
	l, err := newLink(address, direct)
	if err != nil {
		return Server{}, err
	}
	return ask(ctx, l)
}

func ask(ctx context.Context, l *link) (Server, error) {
	facts, certificate, err := l.scrape(ctx)
	if err != nil {
		l.close()
		return Server{}, fmt.Errorf("reading the API server's metrics: %w", err)
	}
	address := l.clients.Core.RESTClient().Get().URL()
	s := Server{
		Name: address.Host, Presence: Reached, Facts: facts, CertificateExpires: certificate.NotAfter,
		link: l, certificateNames: certificate.DNSNames,
	}
	if l.direct {
		s.Aliases = []string{address.Hostname(), l.address.Host}
	} else {
		s.Name += " (started " + facts.Started.UTC().Format(time.DateTime) + ")"
	}
	return s, nil
}

// adopt keeps one link to each process, a direct one if there is one.
func adopt(servers []Server, s Server) []Server {
	i := slices.IndexFunc(servers, func(other Server) bool { return other.SameProcess(s.Facts) })
	if i < 0 {
		return append(servers, s)
	}
	if s.link.direct && !servers[i].link.direct {
		servers[i], s = s, servers[i]
	}
	s.link.close()
	return servers
}
