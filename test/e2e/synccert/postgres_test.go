//go:build system && linux

package synccert

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// startPostgres returns the server's address once it serves l, and a function that has it load another.
func (s site) startPostgres(version string, l leaf) (*net.TCPAddr, func(leaf)) {
	s.Helper()
	dir, port := s.TempDir(), s.freePort()
	data := filepath.Join(dir, "data")
	command := func(name string, args ...string) *exec.Cmd {
		program, err := testplane.Program(s.Context(), name, "postgresql="+version)
		harness.Must(s, err)
		args = append(args, "-D", data)
		// PostgreSQL does not run as root, so root runs it as "nobody" of a user namespace.
		if os.Getuid() == 0 {
			program, args = "unshare", append([]string{"--map-user=nobody", program}, args...)
		}
		return exec.CommandContext(s.Context(), program, args...)
	}
	give := func(l leaf) {
		harness.Must(s, os.WriteFile(filepath.Join(data, "server.crt"), l.chainPEM(), 0o600))
		harness.Must(s, os.WriteFile(filepath.Join(data, "server.key"), l.KeyPEM(), 0o600))
	}
	address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}
	presents := func(ctx context.Context, l leaf) error {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
		if err != nil {
			return err
		}
		defer socket.Close()
		_, _ = socket.Write([]byte{0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f}) // A failure shows in the handshake.
		_, _ = socket.Read(make([]byte, 1))
		connection := tls.Client(socket, &tls.Config{ServerName: l.Cert.DNSNames[0], RootCAs: root.Pool()})
		if err := connection.HandshakeContext(
			ctx,
		); err != nil ||
			!connection.ConnectionState().PeerCertificates[0].Equal(l.Cert) {
			return cmp.Or(err, errNotYet)
		}
		return nil
	}
	harness.Capture(s, command("initdb", "--no-sync", "--no-locale")).Exits(0)
	give(l)
	server := command("postgres", "-c", "ssl=on", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "")
	server.Cancel = func() error { return server.Process.Signal(os.Interrupt) }
	process, err := testplane.StartProcess(server, filepath.Join(dir, "log"))
	harness.Must(s, err)
	s.Cleanup(process.Shutdown)
	harness.Must(
		s,
		process.WaitUntil(s.Context(), 2*time.Minute, func(ctx context.Context) error { return presents(ctx, l) }),
	)
	return address, func(l leaf) {
		give(l)
		harness.Must(s, server.Process.Signal(syscall.SIGHUP))
		harness.Eventually(s, func() error { return presents(s.Context(), l) })
	}
}

// From version 17 on, PostgreSQL also takes a hello as the first message.
func TestPostgresIsStaleUntilItReloads(t *testing.T) {
	for _, version := range []string{"16.14", "18.6"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			old, renewed := issue(s.host("db"), ageing), issue(s.host("db"))
			s.store("web", renewed)
			address, reload := s.startPostgres(version, old)
			s.service(`{port: 5432}`)
			s.startNode().runPod("db", "db-1", ports{5432: address})

			check := []string{"web", "--check", "-o", "json", "--address", address.String()}
			s.wantStates(s.run(check...).Exits(1), "Address * db stale", "Pod db-1 db stale")
			reload(renewed)
			s.wantStates(s.run(check...).Exits(0, `"verified": true`), "Address * db current", "Pod db-1 db current")
		})
	}
}
