package nodepod

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
)

const (
	// LongestRun bounds the life of every Pod.
	LongestRun = 30 * time.Minute
	// streamTimeout ends a stream that has hung, so that it can be tried again.
	streamTimeout = time.Minute
)

// A stream that breaks can look like one that ended, so the script's end is marked. Its errors
// follow the mark, where they cannot mix with its output.
const markEnd = `exec 3>&1; errors=$(/bin/sh -c "$@" 2>&1 >&3); printf '\nkubectl-secrets-exit %d %s.' $? "$errors"`

var endMark = regexp.MustCompile(`(?s)^(.*)\nkubectl-secrets-exit (\d+) (.*)\.$`)

// ExitError is a script's own failure.
type ExitError struct {
	Code    int
	Message string
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("%s (exit code %d)", strings.Join(strings.Fields(e.Message), " "), e.Code)
}

func shellCommand(script string, args ...string) []string {
	// A checkout on Windows may have given the script CRLF line ends.
	return append([]string{"/bin/sh", "-c", strings.ReplaceAll(script, "\r", ""), "sh"}, args...)
}

// Exec runs a script and returns its output. Input and output travel only on the exec stream. If
// that breaks, the script runs again, so it must be safe to repeat and must check its input.
func (p *Pods) Exec(
	ctx context.Context, access Access, stdin []byte, script string, args ...string,
) (out []byte, err error) {
	command := shellCommand(markEnd, shellCommand(script, args...)[2:]...)
	var name string
	err = p.persist(ctx, p.options.Patience, func() (err error) {
		name, err = p.idlePod(ctx, access)
		if err != nil {
			return final{err}
		}
		out, err = p.stream(ctx, name, command, stdin)
		if err != nil {
			p.dropIfEnded(ctx, name, access)
			return fmt.Errorf("cannot run a command in %s: %w", p.describe(name, access), err)
		}
		return nil
	})
	if err != nil && name != "" {
		return nil, unusable(ctx, access.Node, err)
	}
	if err != nil {
		return nil, err
	}
	end := endMark.FindSubmatch(out)
	if code, _ := strconv.Atoi(string(end[2])); code != 0 {
		return nil, &ExitError{Code: code, Message: string(end[3])}
	}
	return end[1], nil
}

// Run makes a script a Pod's own command, so that it goes on while the API is away, and waits for
// it. The script must end within limit, which it also gets when its Pod is deleted. Its arguments
// are there for anybody to read.
func (p *Pods) Run(ctx context.Context, access Access, limit time.Duration, script string, args ...string) error {
	name, err := p.create(ctx, access, shellCommand("trap '' TERM\n"+script, args...), LongestRun, limit)
	if err != nil {
		return err
	}
	pod, err := p.await(ctx, name, access, limit+p.options.Patience, func(pod *corev1.Pod) bool {
		// The Pod's phase follows only once the kubelet has cleaned up, and may still be Pending.
		return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Terminated != nil
	})
	if err != nil {
		return err
	}
	p.deleteOnClose(name, atOnce)
	if end := pod.Status.ContainerStatuses[0].State.Terminated; end.ExitCode != 0 {
		return &ExitError{Code: int(end.ExitCode), Message: end.Message}
	}
	return nil
}

func (p *Pods) idlePod(ctx context.Context, access Access) (string, error) {
	p.mu.Lock()
	name, found := p.idle[access.key()]
	p.mu.Unlock()
	if found {
		return name, nil
	}
	name, err := p.create(ctx, access, shellCommand(`sleep "$1"`, strconv.Itoa(int(LongestRun.Seconds()))), LongestRun,
		0)
	if err != nil {
		return "", err
	}
	if _, err := p.await(ctx, name, access, p.options.Patience,
		func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }); err != nil {
		// Left alone, it would start once the missing folder appears.
		if p.delete(ctx, name, atOnce) == nil {
			p.forget(name)
		}
		return "", err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle[access.key()] = name
	return name, nil
}

func (p *Pods) dropIfEnded(ctx context.Context, name string, access Access) {
	if pod, err := p.pods.Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) || err == nil && ended(pod) {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.idle, access.key())
	}
}

// stream returns output that has the end mark.
func (p *Pods) stream(ctx context.Context, name string, command []string, stdin []byte) ([]byte, error) {
	executor, err := p.executor(name, command, stdin != nil)
	if err != nil {
		return nil, final{err}
	}
	ctx, cancel := context.WithTimeout(ctx, streamTimeout)
	defer cancel()
	output, stdout := io.Pipe()
	defer output.Close()
	streams := remotecommand.StreamOptions{Stdout: stdout}
	if stdin != nil {
		streams.Stdin = bytes.NewReader(stdin)
	}
	go func() { _ = stdout.CloseWithError(executor.StreamWithContext(ctx, streams)) }()
	out, err := files.ReadAll(output, "the stream")
	if err == nil && !endMark.Match(out) {
		err = errors.New("the stream broke")
	}
	return out, err
}

// executor speaks WebSocket, or SPDY to a server before 1.30, as kubectl does.
func (p *Pods) executor(name string, command []string, stdin bool) (remotecommand.Executor, error) {
	request := p.core.RESTClient().
		Post().
		Namespace(p.options.Namespace).
		Resource("pods").
		Name(name).
		SubResource("exec").
		Param("stdin", strconv.FormatBool(stdin)).
		Param("stdout", "true")
	for _, word := range command {
		request.Param("command", word)
	}
	websocket, err := remotecommand.NewWebSocketExecutor(p.cluster, http.MethodGet, request.URL().String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(p.cluster, http.MethodPost, request.URL())
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}
