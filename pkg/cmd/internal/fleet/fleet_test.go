package fleet

import (
	"context"
	"fmt"
	"io"
	"net/http/httptrace"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

func TestChoosingContexts(t *testing.T) {
	known := []string{"arn:aws:eks:eu-west-1:1:cluster/prod", "odd1", "odd[1]", "prod-a", "prod-b", "staging"}
	for patterns, want := range map[string][]string{
		"*":              known,
		"staging,prod-*": {"staging", "prod-a", "prod-b"},
		"prod-b, prod-?": {"prod-b", "prod-a"},
		"*prod":          known[:1],
		"odd[1]":         {"odd[1]"},
		"prod-a,absent":  nil,
		"prod-a,":        nil,
		"prod-[":         nil,
	} {
		got, err := (&Selection{patterns: strings.Split(patterns, ",")}).choose(known)
		if !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q selects %q (%v), want %q", patterns, got, err, want)
		}
	}
}

func TestWorkIsBoundedAndSilentClustersHoldUpNoOther(t *testing.T) {
	for _, c := range []struct {
		answers  bool
		wantBusy int64
	}{{true, clustersAtOnce}, {false, 3 * clustersAtOnce}} {
		synctest.Test(t, func(t *testing.T) {
			f := &fleet{Env: &cli.Env{Console: term.Held(io.Discard)}, clusters: make([]*cluster, 3*clustersAtOnce)}
			var busy atomic.Int64
			time.AfterFunc(3*silenceLimit, func() {
				if got := busy.Load(); got != c.wantBusy {
					t.Errorf("with answers=%t, %d clusters were begun, want %d", c.answers, got, c.wantBusy)
				}
			})
			f.sideBySide(t.Context(), "Reading", func(ctx context.Context, _ *cluster) {
				if c.answers {
					httptrace.ContextClientTrace(ctx).GotFirstResponseByte()
				}
				busy.Add(1)
				time.Sleep(time.Minute)
			})
		})
	}
}

// recorder is a job that logs its steps, and fails at one of them.
type recorder struct {
	mu      sync.Mutex
	dryRun  bool
	fails   string
	planned int
	changed []string
}

func (r *recorder) Plan(_ context.Context, env *cli.Env) (cli.Plan, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := env.Value("context")
	r.planned++
	if r.fails == "plan "+name {
		return cli.Plan{}, problem.Refusef("refused")
	}
	if r.dryRun {
		return cli.Plan{}, nil
	}
	return cli.Plan{Apply: func(context.Context) (cli.Result, error) {
		r.changed = append(r.changed, fmt.Sprintf("%s after %d plans", name, r.planned))
		switch r.fails {
		case "change " + name:
			return cli.Result{}, problem.Refusef("refused")
		case "finish " + name:
			return cli.Result{Unfinished: "a server is behind"}, nil
		}
		return cli.Result{}, nil
	}}, nil
}

func TestClustersAreChangedInOrderAfterEveryPlan(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	contexts := map[string]*api.Context{"a": {}, "b": {}, "c": {}}
	if err := clientcmd.WriteToFile(api.Config{Contexts: contexts}, kubeconfig); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		flags, fails string
		wantCode     cli.ExitCode
		wantChanged  string
	}{
		{"--yes", "", 0, "c a b"},
		{"--yes", "change a", 1, "c a"},
		{"--yes", "finish c", 1, "c"},
		{"--yes", "plan b", 1, ""},
		{"--yes --dry-run", "", 0, ""},
		{"--yes --dry-run=none", "", 0, "c a b"},
		{"", "", 2, ""},
	} {
		job, parser := &recorder{fails: c.fails}, pflag.NewFlagSet("", pflag.ContinueOnError)
		command := &cli.Command{Use: "write", Job: job, Contexts: cli.WritesEach}
		command.YesFlag(cli.Everyday, "")
		command.DryRunFlag(cli.Everyday, &job.dryRun)
		selection, kube := AddFlags(command), cli.NewKube(parser)
		command.AddTo(parser)
		if err := parser.Parse(
			append(strings.Fields(c.flags), "--contexts=c,a,b", "--kubeconfig", kubeconfig)); err != nil {
			t.Fatal(err)
		}
		env, err := command.Start(cli.Env{Console: term.Held(io.Discard), Kube: kube}, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		var want []string
		for name := range strings.FieldsSeq(c.wantChanged) {
			want = append(want, name+" after 3 plans")
		}
		code := cli.ExitCodeOf(t.Context(), selection.Run(t.Context(), env, command))
		if code != c.wantCode || !slices.Equal(job.changed, want) {
			t.Errorf("%+v: exit code %d after changing %v", c, code, job.changed)
		}
	}
}
