package testplane

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
)

// ReloadCommand returns a --reload-command that calls reload in this process, with the
// host and the config that the plugin passed, and fails if that does.
func (p *Plane) ReloadCommand(ctx context.Context, reload func(host, config string) error) (string, error) {
	listener, err := p.listen(ctx)
	if err != nil {
		return "", err
	}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			host, config, _ := strings.Cut(string(body), "\n")
			if err := reload(host, config); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
		}))
	}()
	// kubectl is the one HTTP client that is sure to be here.
	return `printf '%s\n%s' "$KUBECTL_SECRETS_HOST" "$KUBECTL_SECRETS_CONFIG" | ` +
		shell.Join(p.Kubectl(), "--kubeconfig=/dev/null", "--server=http://"+listener.Addr().String(), "create",
			"--raw=/", "--filename=-"), nil
}

func (p *Plane) listen(ctx context.Context) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err == nil {
		p.listeners = append(p.listeners, listener)
	}
	return listener, err
}
