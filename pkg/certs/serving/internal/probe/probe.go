// Package probe asks servers which certificate they present.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// Timeout bounds one connection, from the dial to the end of the handshake.
	Timeout = 5 * time.Second
	// An address gets this many handshakes at once. One that outlasts patience stops
	// counting, so hosts that hang do not starve the others at their address.
	perAddress  = 64
	patience    = 200 * time.Millisecond
	maxSockets  = 4096
	maxForwards = 16
	// wildcardLabel makes a host of a wildcard.
	wildcardLabel = "kubectl-secrets-probe"
)

// Prober is safe for concurrent use.
type Prober struct {
	sockets, forwards *semaphore.Weighted

	mu      sync.Mutex
	turns   map[string]*semaphore.Weighted
	lookups map[string]lookup
	// postgres has the addresses that answered PostgreSQL's request for TLS. Each hello that
	// comes without one would be an error in the server's log.
	postgres sync.Map
}

// New returns a Prober.
func New() *Prober {
	return &Prober{
		sockets: semaphore.NewWeighted(maxSockets), forwards: semaphore.NewWeighted(maxForwards),
		turns: map[string]*semaphore.Weighted{}, lookups: map[string]lookup{},
	}
}

// Request names one endpoint.
type Request struct {
	Address string
	// Host is sent as SNI. It may be a wildcard, or empty.
	Host string
	// KeyType, if set, makes a server with certificates of several types pick that one.
	KeyType x509.PublicKeyAlgorithm
	// Via, if set, is the way to a Pod. Address is then only a name for it.
	Via *PortForward

	postgres bool
}

// Fault is why a connection showed no certificate.
type Fault string

// The faults, by how far the connection got.
const (
	Forbidden    Fault = "forbidden"
	NoConnection Fault = "no-connection"
	NoAnswer     Fault = "no-answer"
	NotTLS       Fault = "not-tls"
	// Closed is a hang-up without a word, by a TLS server or any other.
	Closed  Fault = "closed"
	Refused Fault = "refused"
)

// Answer is what one connection showed: a chain, leaf first, or else a fault and its reason.
type Answer struct {
	Chain  []*x509.Certificate
	Fault  Fault
	Reason string
}

// unconnected is a failure on the way to the server.
type unconnected struct{ error }

func (u unconnected) Unwrap() error { return u.error }

var errPostgresWithoutTLS = errors.New("it is PostgreSQL, with TLS turned off")

// Ask returns what a fresh connection is shown, without judging it.
func (p *Prober) Ask(ctx context.Context, request Request) Answer {
	done, err := p.admit(ctx, request)
	if err != nil {
		return answer(nil, unconnected{err})
	}
	defer done()
	_, request.postgres = p.postgres.Load(request.Address)
	chain, err := connect(ctx, request, handshake)
	// PostgreSQL hangs up on a hello, and PgBouncer answers it with an error message.
	header, _ := errors.AsType[tls.RecordHeaderError](err)
	if !request.postgres && (answer(chain, err).Fault == Closed || header.RecordHeader[0] == 'E') {
		request.postgres = true
		if second, failure := connect(ctx, request, handshake); errors.Is(failure, errNotPostgres) {
			request.postgres = false
		} else if answer(second, failure).Fault != NoConnection {
			p.postgres.Store(request.Address, true)
			chain, err = second, failure
		}
	}
	if fault := answer(chain, err).Fault; request.KeyType != 0 && (fault == Refused || fault == Closed) {
		chain, err = connect(ctx, request, helloTLS13)
	}
	return answer(chain, err)
}

func answer(chain []*x509.Certificate, err error) Answer {
	socket, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		return Answer{Chain: chain}
	case errors.Is(err, errForbidden):
		return Answer{Fault: Forbidden, Reason: err.Error()}
	case errors.As(err, new(unconnected)):
		return Answer{Fault: NoConnection, Reason: "no connection: " + err.Error()}
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return Answer{Fault: NoAnswer, Reason: fmt.Sprint("it took the connection, but gave no answer in ", Timeout)}
	case errors.Is(err, errPostgresWithoutTLS):
		return Answer{Fault: NotTLS, Reason: err.Error()}
	case errors.As(err, new(tls.RecordHeaderError)):
		return Answer{Fault: NotTLS, Reason: "this port does not start with TLS"}
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errNotPostgres) ||
		socket != nil && (socket.Op == "read" || socket.Op == "write"):
		return Answer{Fault: Closed, Reason: "it hung up: it refuses the handshake, or does not start with TLS"}
	}
	return Answer{Fault: Refused, Reason: "it refused the handshake: " + err.Error()}
}

func (p *Prober) admit(ctx context.Context, request Request) (done func(), err error) {
	if request.Via != nil {
		return func() { p.forwards.Release(1) }, p.forwards.Acquire(ctx, 1)
	}
	p.mu.Lock()
	turns := cmp.Or(p.turns[request.Address], semaphore.NewWeighted(perAddress))
	p.turns[request.Address] = turns
	p.mu.Unlock()

	if err := turns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	yield := sync.OnceFunc(func() { turns.Release(1) })
	if err := p.sockets.Acquire(ctx, 1); err != nil {
		yield()
		return nil, err
	}
	timer := time.AfterFunc(patience, yield)
	return func() {
		timer.Stop()
		yield()
		p.sockets.Release(1)
	}, nil
}

type exchange func(context.Context, net.Conn, Request) ([]*x509.Certificate, error)

func connect(ctx context.Context, request Request, ask exchange) (_ []*x509.Certificate, err error) {
	var socket net.Conn
	if request.Via != nil {
		socket, err = request.Via.open(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if request.Via == nil {
		socket, err = new(net.Dialer).DialContext(ctx, "tcp", request.Address)
	}
	if err != nil {
		return nil, unconnected{err}
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	if request.postgres {
		if err := startPostgresTLS(socket); err != nil {
			return nil, err
		}
	}
	chain, err := ask(ctx, socket, request)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return chain, nil
}

var errNotPostgres = errors.New("no answer to PostgreSQL's request for TLS")

// startPostgresTLS sends an SSLRequest: its length, 8, and the code 1234.5679.
func startPostgresTLS(socket net.Conn) error {
	reply := make([]byte, 1)
	_, _ = socket.Write(numbers[uint16](0, 8, 1234, 5679)) // A failure shows as no reply.
	_, _ = io.ReadFull(socket, reply)
	switch reply[0] {
	case 'S':
		return nil
	case 'N':
		return errPostgresWithoutTLS
	}
	return errNotPostgres
}

func (r Request) serverName() string { return strings.Replace(r.Host, "*", wildcardLabel, 1) }

func handshake(ctx context.Context, socket net.Conn, request Request) ([]*x509.Certificate, error) {
	var chain []*x509.Certificate
	var wantsClientCertificate bool
	// Without a session cache there is no resumption, which would show no certificate.
	config := &tls.Config{
		ServerName: request.serverName(),
		// Nothing is sent, and the chain is compared byte for byte: trust plays no part.
		InsecureSkipVerify: true,
		MinVersion:         tls.VersionTLS10,
		// Some middleboxes hang on the large hello of the post-quantum default.
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
		VerifyConnection: func(state tls.ConnectionState) error {
			chain = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			wantsClientCertificate = true
			return &tls.Certificate{}, nil
		},
	}
	if request.KeyType != x509.UnknownPublicKeyAlgorithm {
		// Only before TLS 1.3 do cipher suites say which key type a client takes.
		config.MaxVersion, config.CipherSuites = tls.VersionTLS12, suitesFor(request.KeyType)
	}
	connection := tls.Client(socket, config)
	defer connection.Close()
	// A server that turns us away for lack of a client certificate has shown its own by then.
	if err := connection.HandshakeContext(ctx); err != nil && !wantsClientCertificate {
		return nil, err
	}
	return chain, nil
}

func suitesFor(keyType x509.PublicKeyAlgorithm) []uint16 {
	prefix := "TLS_ECDHE_ECDSA_"
	if keyType == x509.RSA {
		prefix = "TLS_ECDHE_RSA_"
	}
	var suites []uint16
	for _, suite := range tls.CipherSuites() {
		if strings.HasPrefix(suite.Name, prefix) {
			suites = append(suites, suite.ID)
		}
	}
	return suites
}

// Balancers behind a name change their IP addresses, also during a long wait.
const lookupLifetime = 30 * time.Second

type lookup struct {
	started time.Time
	result  func() ([]string, error)
}

// Resolve turns HOST:PORT into every IP:PORT behind it. A name's IPv6 addresses count
// only if it has no others, since many clients have no route to them.
func (p *Prober) Resolve(ctx context.Context, address string) ([]string, error) {
	p.mu.Lock()
	l, ok := p.lookups[address]
	if !ok || time.Since(l.started) > lookupLifetime {
		l = lookup{time.Now(), sync.OnceValues(func() ([]string, error) { return resolve(ctx, address) })}
		p.lookups[address] = l
	}
	p.mu.Unlock()
	return l.result()
}

func resolve(ctx context.Context, address string) ([]string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	hasIPv4 := slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() })
	var addresses []string
	for _, ip := range ips {
		if ip := ip.Unmap(); ip.Is4() == hasIPv4 {
			addresses = append(addresses, net.JoinHostPort(ip.String(), port))
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}
