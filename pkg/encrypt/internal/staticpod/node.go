package staticpod

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

var (
	//go:embed restart.sh
	restartScript string
	//go:embed swap.sh
	swapScript string
)

// The scripts' own exit codes.
const (
	exitNoProcess   = 44
	exitNotEdited   = 45
	exitRestored    = 46
	exitNotRestored = 47
)

const (
	// The kubelet runs every file in the manifests' folder whose name does not start with a dot.
	stagedPath = "/etc/kubernetes/manifests/.kube-apiserver.yaml.new"
	// keptPath is the manifest as it was before Configure.
	keptPath = "/etc/kubernetes/manifests/.kube-apiserver.yaml.before-encryption"
	logsDir  = "/var/log"

	drainTime = 5 * time.Second
	// The kubelet gives the old server 30 s to stop before it starts the new one.
	shortestTrial, longestTrial = time.Minute, nodepod.LongestRun / 2
)

// Nodes acts on the API servers through Pods on their nodes.
type Nodes struct {
	Core typedcorev1.CoreV1Interface
	Pods *nodepod.Pods
	// Patience is how long a server gets to come back.
	Patience time.Duration
}

// Server returns a node's API server as it is now.
func (n Nodes) Server(ctx context.Context, node string) (Server, error) {
	return n.await(ctx, node, func(Server) bool { return true })
}

// Restart stops a node's API server, and waits until its successor is ready.
func (n Nodes) Restart(ctx context.Context, node string) error {
	// One that is not running reads the config when the kubelet next starts it.
	server, err := n.Server(ctx, node)
	if err != nil {
		return err
	}
	var notFound error
	if server.containerID != "" {
		grace := server.shutdownDelay + drainTime
		// It is the Pod's own command, because AppArmor may deny signals from a process that exec started.
		err := n.Pods.Run(ctx, nodepod.Access{Node: node, Processes: true}, grace+time.Minute, restartScript,
			server.containerID, seconds(grace))
		// A server that stopped by itself meanwhile has a successor too.
		if exit, is := errors.AsType[*nodepod.ExitError](err); is && exit.Code == exitNoProcess {
			notFound = problem.Refusef("cannot restart the API server on %s: %w", node, err).
				Hintf("restart it yourself, or pass --reload-command")
		} else if err != nil {
			return fmt.Errorf("restarting the API server on %s: %w", node, err)
		}
	}
	_, err = n.await(ctx, node, func(now Server) bool { return now.Ready && now.containerID != server.containerID })
	if err == nil || ctx.Err() != nil {
		return err
	}
	if notFound != nil {
		return notFound
	}
	return problem.Refusef("%w", err).
		Hintf("after several restarts in ten minutes, the kubelet waits up to five minutes before the next")
}

// ErrNotEdited means that a manifest is as it was, and that its server was not restarted.
var ErrNotEdited = errors.New("the manifest was not edited")

// Configure adds the config at that path to a node's manifest, and waits until the server is ready
// with it. If it does not come back, the node restores the manifest by itself. The config, which has
// that hash, must write plaintext, unless the server cannot read what is stored as it is: only then
// does going back make nothing worse.
func (n Nodes) Configure(ctx context.Context, node, file, hash string) error {
	server, err := n.Server(ctx, node)
	if err != nil {
		return err
	}
	manifests := nodepod.Mount{Dir: path.Dir(ManifestPath), Mode: nodepod.Write}
	editing := nodepod.Access{Node: node, Mounts: []nodepod.Mount{manifests}}
	notEdited := func(err error) error { return fmt.Errorf("on %s, %w: %s: %w", node, ErrNotEdited, ManifestPath, err) }
	manifest, err := n.Pods.Exec(ctx, editing, nil, `cat -- "$1"`, ManifestPath)
	if err != nil {
		return notEdited(err)
	}
	edited, url, err := editManifest(manifest, file)
	if err != nil {
		return notEdited(err)
	}
	if _, err := n.Pods.Exec(ctx, editing, edited, `rm -f -- "$2" && cp -p -- "$1" "$2" && cat >"$2"`, ManifestPath,
		stagedPath); err != nil {
		return notEdited(err)
	}
	// A server that lost its flag meets encrypted objects, and so is alive but never ready.
	before := url
	if !server.Ready {
		before = strings.Replace(url, "/readyz", "/livez", 1)
	}
	trial := min(max(n.Patience, shortestTrial), longestTrial)
	swapping := nodepod.Access{Node: node, Mounts: []nodepod.Mount{manifests, {Dir: path.Dir(file)}, {Dir: logsDir}}}
	err = n.Pods.Run(ctx, swapping, trial+2*time.Minute, swapScript, ManifestPath, hexHash(manifest), stagedPath,
		hexHash(edited), keptPath, url, seconds(trial), file, hash, logsDir, before)
	exit, exited := errors.AsType[*nodepod.ExitError](err)
	switch {
	case err == nil:
		_, err = n.await(ctx, node, func(now Server) bool { return now.ConfigPath == file })
		return err
	case exited && exit.Code == exitNotEdited:
		return notEdited(err)
	case exited && exit.Code == exitRestored:
		return n.restored(ctx, node, trial, strings.TrimSpace(exit.Message))
	case exited && exit.Code == exitNotRestored:
		return problem.Refusef("the API server on %s was not ready within %s, "+
			"and its previous manifest was not restored: %w", node, trial, err).
			Hintf("that manifest is %s; its server cannot read anything that has been encrypted", keptPath)
	}
	return problem.Refusef("cannot tell what became of the new manifest on %s: %w", node, err).
		Then("if its API server stays down, run this there", problem.Shell("mv", keptPath, ManifestPath)).
		Hintf("once the server is up, run the same command again")
}

// restored waits for the server of the previous manifest, and returns the failure of the new one.
func (n Nodes) restored(ctx context.Context, node string, trial time.Duration, logEnds string) error {
	failure := problem.Refusef("the API server on %s was not ready within %s with the encryption config, "+
		"so the node restored its previous manifest", node, trial)
	for line := range strings.Lines(logEnds) {
		failure = failure.Hintf("one of its last two logs ended with: %s", strings.TrimSpace(line))
	}
	if _, err := n.await(ctx, node, func(now Server) bool { return now.Ready && now.ConfigFlag == "" }); err != nil {
		failure = failure.Hintf("it has not yet been seen ready with the previous manifest either")
	}
	return failure.Hintf("mend the cause, or raise --wait-timeout if the server is only slow, " +
		"and run the same command again")
}

// await rides out the time in which the API is away.
func (n Nodes) await(ctx context.Context, node string, wanted func(Server) bool) (found Server, err error) {
	start := time.Now()
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		servers, err := List(ctx, n.Core)
		if i := slices.IndexFunc(servers, func(s Server) bool { return s.Node == node && wanted(s) }); i >= 0 {
			found = servers[i]
			return true, nil
		}
		if time.Since(start) <= n.Patience {
			return false, nil
		}
		late := fmt.Errorf("the API server on %s has not come back within %s", node, n.Patience)
		return false, problem.Refusef("%w", errors.Join(late, err)).Hintf("its log is on the node, under /var/log/pods")
	})
	return found, err
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }
func hexHash(data []byte) string     { return fmt.Sprintf("%x", sha256.Sum256(data)) }
