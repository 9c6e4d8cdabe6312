package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// A port-forward passes through the API server, the kubelet and the container runtime.
const forwardTimeout = 20 * time.Second

var errForbidden = errors.New("missing permission to create pods/portforward")

// PortForward is the way to one port of a Pod. It opens no port on this machine.
type PortForward struct {
	Clients *kube.Clients
	Pod     types.NamespacedName
	Port    int32
}

// open takes a new tunnel each time, since the kubelet ends one when a connection fails.
func (f *PortForward) open(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	var failure error
	opened := make(chan net.Conn)
	// The library's dialers take no context.
	go func() {
		var connection net.Conn
		connection, failure = f.dial()
		select {
		case opened <- connection:
		case <-ctx.Done():
			if connection != nil {
				connection.Close()
			}
		}
	}()
	select {
	case connection := <-opened:
		// The library keeps only the text of the API server's refusal.
		if failure != nil && strings.Contains(failure.Error(), `cannot create resource "pods/portforward"`) {
			return nil, errForbidden
		} else if failure != nil {
			return nil, fmt.Errorf("port-forward: %w", failure)
		}
		return connection, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("port-forward: no answer in %s", forwardTimeout)
	}
}

// dial takes kubectl's ways: WebSocket, and SPDY for API servers before 1.31.
func (f *PortForward) dial() (net.Conn, error) {
	url := f.Clients.Core.RESTClient().Post().Namespace(f.Pod.Namespace).
		Resource("pods").Name(f.Pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(f.Clients.Config)
	if err != nil {
		return nil, err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, f.Clients.Config)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(websocket,
		spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url),
		func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) },
	).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	stream := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(f.Port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return tunnel.CreateStream(headers)
	}
	c := &forwarded{tunnel: tunnel, complaint: make(chan string, 1)}
	complaints, err := stream(corev1.StreamTypeError)
	if err == nil {
		go func() {
			text, _ := io.ReadAll(io.LimitReader(complaints, 1<<10))
			c.complaint <- string(text)
			close(c.complaint)
		}()
		c.ReadWriter, err = stream(corev1.StreamTypeData)
	}
	if err != nil {
		tunnel.Close()
		return nil, err
	}
	return c, nil
}

// forwarded is a connection in a tunnel. It has no deadlines: closing it ends a read.
type forwarded struct {
	io.ReadWriter
	tunnel    httpstream.Connection
	complaint chan string
}

// Write leaves it to Read to say why a connection has ended.
func (c *forwarded) Write(p []byte) (int, error) {
	_, _ = c.ReadWriter.Write(p)
	return len(p), nil
}

// Read tells a server that hung up from one that was never reached.
func (c *forwarded) Read(p []byte) (int, error) {
	n, err := c.ReadWriter.Read(p)
	if err == nil || n > 0 {
		return n, nil
	}
	var complaint string
	select {
	case complaint = <-c.complaint:
	case <-time.After(Timeout / 2):
	}
	switch {
	case strings.Contains(complaint, "connection reset") || strings.Contains(complaint, "broken pipe"):
		return 0, io.EOF
	case strings.Contains(complaint, "connection refused"):
		return 0, unconnected{errors.New("nothing listens there on the Pod's loopback address")}
	case complaint != "":
		return 0, unconnected{errors.New(complaint)}
	}
	select {
	case <-c.tunnel.CloseChan():
		return 0, unconnected{portforward.ErrLostConnectionToPod}
	default:
		return 0, io.EOF
	}
}

func (c *forwarded) Close() error                   { return c.tunnel.Close() }
func (*forwarded) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*forwarded) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*forwarded) SetDeadline(time.Time) error      { return nil }
func (*forwarded) SetReadDeadline(time.Time) error  { return nil }
func (*forwarded) SetWriteDeadline(time.Time) error { return nil }
