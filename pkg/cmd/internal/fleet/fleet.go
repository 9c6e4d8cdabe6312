// Package fleet runs one job against many clusters, for --contexts and --all-contexts.
package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/term"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

const (
	clustersAtOnce = 100
	// A cluster that has sent nothing for this long stops counting against clustersAtOnce.
	silenceLimit = 3 * time.Second
)

// Entry is one cluster in the document that -o prints.
type Entry struct {
	Context string `json:"context"`
	// Aliases are the other chosen contexts of the same cluster, which were not run.
	Aliases  []string     `json:"aliases,omitempty"`
	ExitCode cli.ExitCode `json:"exitCode"`
	Error    string       `json:"error"`
	Hints    []string     `json:"hints,omitempty"`
	// Result is what the command prints for one cluster, or null if it did not get that far.
	Result any `json:"result"`
}

// Printer is a job that can print many clusters' results in a format other than JSON and YAML.
type Printer interface {
	PrintMany(*cli.Env, []Entry) error
}

// cluster is one of the many, and what became of the job there.
type cluster struct {
	Entry
	// env prints to held until the cluster has its turn on the real console.
	env  *cli.Env
	held bytes.Buffer
	plan cli.Plan
	// pending is set while the cluster has changes to make.
	pending bool
}

type fleet struct {
	*cli.Env
	command  *cli.Command
	clusters []*cluster
	// terminal keeps progress from being drawn over a question.
	terminal sync.Mutex
}

// Run plans in every chosen cluster at once. It then asks once, and changes one cluster at a time
// until one fails. The exit code is the worst of all.
func (s *Selection) Run(ctx context.Context, env *cli.Env, command *cli.Command) error {
	if _, prints := command.Job.(Printer); !prints &&
		!slices.Contains([]cli.Format{"", cli.JSON, cli.YAML}, env.Format) {
		return ForOneCluster("-o " + string(env.Format))
	}
	known, err := env.Kube.Contexts()
	if err != nil {
		return err
	}
	contexts, err := s.choose(known)
	if err != nil {
		return err
	}
	f := &fleet{Env: env, command: command}
	ask := f.askOnceFor(contexts)
	for _, name := range contexts {
		c := &cluster{Entry: Entry{Context: name}}
		if c.env, err = env.ForContext(name, term.Held(&c.held)); err != nil {
			return err
		}
		c.env.Ask = ask
		f.clusters = append(f.clusters, c)
	}
	if !f.writes() {
		f.sideBySide(ctx, "Reading clusters", f.plan)
		return f.report(ctx, nil)
	}
	f.mergeAliases(ctx)
	f.sideBySide(ctx, "Planning", f.plan)
	return f.report(ctx, f.apply(ctx))
}

func (f *fleet) writes() bool { return f.command.Contexts != cli.ReadsEach }

// askOnceFor is for what a job asks before it can read, such as whether it may start a Pod.
func (f *fleet) askOnceFor(contexts []string) func(context.Context, string) error {
	var once sync.Once
	var answer error
	return func(ctx context.Context, question string) error {
		once.Do(func() {
			f.terminal.Lock()
			defer f.terminal.Unlock()
			answer = f.Confirm(ctx, question+" The answer holds for "+strings.Join(contexts, ", ")+".")
		})
		return answer
	}
}

// sideBySide calls do for every cluster, a bounded number at a time.
func (f *fleet) sideBySide(ctx context.Context, activity string, do func(context.Context, *cluster)) {
	slots, ended := semaphore.NewWeighted(clustersAtOnce), make(chan struct{})
	for _, c := range f.clusters {
		go func() {
			_ = slots.Acquire(context.WithoutCancel(ctx), 1) // After an interrupt, do ends at once and records it.
			release := sync.OnceFunc(func() { slots.Release(1) })
			silence := time.AfterFunc(silenceLimit, release)
			trace := &httptrace.ClientTrace{GotFirstResponseByte: func() { silence.Stop() }}
			do(httptrace.WithClientTrace(ctx, trace), c)
			release()
			ended <- struct{}{}
		}()
	}
	for done := range f.clusters {
		f.terminal.Lock()
		f.Progress(activity, done, len(f.clusters))
		f.terminal.Unlock()
		<-ended
	}
	f.EndProgress()
}

func (f *fleet) plan(ctx context.Context, c *cluster) {
	var err error
	c.plan, err = f.command.Job.Plan(ctx, c.env)
	if c.pending = err == nil && c.plan.Apply != nil; !c.pending {
		c.finish(ctx, err)
	}
}

func (c *cluster) finish(ctx context.Context, err error) {
	err = c.env.Finish(&c.plan.Result, err)
	c.record(ctx, err)
	if c.Error != "" && (c.ExitCode != cli.Interrupted || !cli.IsOnlyInterrupt(err)) {
		c.env.PrintError(err)
	}
}

func (c *cluster) record(ctx context.Context, err error) {
	c.ExitCode, c.Result, c.Hints = cli.ExitCodeOf(ctx, err), c.plan.Value, c.env.Hints(err)
	c.env.Aim(&c.Result)
	if err != nil && !errors.Is(err, cli.ErrFindings) {
		c.Error = strings.Join(problem.Lines(err), "\n")
	}
}

func (c *cluster) isThrough() bool { return c.ExitCode == cli.Done && c.plan.Unfinished == "" }

func (f *fleet) contextsThat(matches func(*cluster) bool) (names []string) {
	for _, c := range f.clusters {
		if matches(c) {
			names = append(names, c.Context)
		}
	}
	return names
}

// apply shows the plans and carries them out. It returns why it stopped, if it did.
func (f *fleet) apply(ctx context.Context) error {
	for _, c := range f.clusters {
		f.printHeld(c)
	}
	stop := f.consent(ctx)
	for _, c := range f.clusters {
		if !c.pending {
			continue
		}
		if stop == nil {
			stop = ctx.Err()
		}
		if stop != nil {
			c.record(ctx, problem.Refusef("not started: %v", stop))
			continue
		}
		f.printHeading(c)
		c.env.Release(f.ForPeople().IOStreams)
		c.pending, c.env.Yes = false, true
		var err error
		c.plan.Result, err = c.plan.Apply(ctx)
		c.finish(ctx, err)
		switch {
		case c.ExitCode != cli.Done:
			stop = stoppedError{problem.Refusef("stopped after the failure in %s", c.Context)}
		case !c.isThrough():
			stop = stoppedError{problem.Refusef("stopped after %s, because %s", c.Context, c.plan.Unfinished)}
		}
	}
	return stop
}

// stoppedError ends a run in which some clusters may have been changed.
type stoppedError struct{ error }

func (e stoppedError) Unwrap() error { return e.error }

func (f *fleet) consent(ctx context.Context) error {
	pending := f.contextsThat(func(c *cluster) bool { return c.pending })
	failed := f.contextsThat(func(c *cluster) bool { return c.ExitCode != cli.Done })
	switch {
	case pending == nil:
		return nil
	case failed != nil:
		return problem.Refusef("nothing was changed, because the plan failed in %s", strings.Join(failed, ", ")).
			Hintf("put that right, or choose the other clusters with --contexts")
	}
	// The plans may fill many screens, so they are summed up.
	f.Notef("")
	for _, c := range f.clusters {
		if c.pending && c.plan.Question != "" {
			f.Notef("%s: %s", c.Context, strings.TrimSuffix(c.plan.Question, "?"))
		}
	}
	return f.Confirm(ctx, "Carry out these plans one cluster at a time, in the order "+strings.Join(pending, ", ")+"?")
}

// mergeAliases keeps the first of the contexts that would do the same work.
func (f *fleet) mergeAliases(ctx context.Context) {
	scopes := make([]string, len(f.clusters))
	f.sideBySide(ctx, "Identifying clusters", func(ctx context.Context, c *cluster) {
		scopes[slices.Index(f.clusters, c)] = f.scopeOf(ctx, c.env)
	})
	var distinct []*cluster
	for i, c := range f.clusters {
		if first := slices.Index(scopes, scopes[i]); first < i && scopes[i] != "" {
			f.clusters[first].Aliases = append(f.clusters[first].Aliases, c.Context)
		} else {
			distinct = append(distinct, c)
		}
	}
	f.clusters = distinct
}

// scopeOf names the cluster, and the namespace if that matters. It is empty if the context
// is broken, which its plan will then tell.
func (f *fleet) scopeOf(ctx context.Context, env *cli.Env) string {
	config, err := env.Cluster()
	if err != nil {
		return ""
	}
	clients, err := kube.New(config)
	if err != nil {
		return ""
	}
	scope := clients.ClusterID(ctx)
	if scope == "" {
		// An address alone will not do, since a gateway may serve many clusters at one.
		scope = fmt.Sprintf("%q", env.Entries())
	}
	if f.command.Contexts == cli.WritesEachNamespace && env.Value("all-namespaces") != "true" {
		namespace, _ := env.Namespace() // Cluster has loaded the kubeconfig.
		scope += "/" + namespace
	}
	return scope
}

var outcomes = map[cli.ExitCode]string{
	cli.Done: "ok", cli.Findings: "problem", cli.CouldNotRun: "could not run", cli.Interrupted: "interrupted",
}

// report prints a row for each cluster, and then the output of those that need a look.
func (f *fleet) report(ctx context.Context, stop error) error {
	var document struct {
		Clusters []Entry `json:"clusters"`
	}
	var rows [][]string
	worst := cli.ExitCodeOf(ctx, stop)
	for _, c := range f.clusters {
		document.Clusters, rows = append(document.Clusters, c.Entry), append(rows, f.row(c))
		worst = max(worst, c.ExitCode)
	}
	err := f.Show(&cli.Result{Value: document, Print: func() error {
		if printer, ok := f.command.Job.(Printer); ok && f.Format != "" {
			return printer.PrintMany(f.Env, document.Clusters)
		}
		if f.writes() {
			f.Linef("")
		}
		return f.Table([]string{"CONTEXT", "RESULT", "SUMMARY"}, rows)
	}})
	if err != nil {
		return err
	}
	for _, c := range f.clusters {
		if c.held.Len() > 0 && (c.plan.NeedsALook || c.ExitCode != cli.Done || c.env.HasWarned()) {
			f.printHeld(c)
		}
	}
	if failed := f.contextsThat(func(c *cluster) bool { return c.ExitCode != cli.Done }); failed != nil {
		f.Notef("")
		f.Notef("%d of %s did not succeed.", len(failed), words.Count(len(f.clusters), "cluster"))
	}
	if stop != nil && ctx.Err() == nil {
		f.PrintError(stop)
	}
	left := f.contextsThat(func(c *cluster) bool { return !c.isThrough() })
	if _, stopped := errors.AsType[stoppedError](stop); stopped && len(left) < len(f.clusters) {
		again := problem.Again("--contexts", strings.Join(left, ","))
		f.Notef("%s", f.Say(problem.Advise("To carry on with the clusters that are left", again)))
	}
	if worst == cli.Done {
		return nil
	}
	return worst
}

func (f *fleet) row(c *cluster) []string {
	outcome, summary := outcomes[c.ExitCode], c.plan.Summary
	switch {
	case c.pending:
		outcome, summary = "not started", ""
	case c.Error != "":
		summary, _, _ = strings.Cut(c.Error, "\n")
	case c.ExitCode == cli.Done && f.writes() && (c.env.HasWarned() || !c.isThrough()):
		outcome = "ok, but see above"
	}
	// The whole text follows the table.
	if runes := []rune(summary); len(runes) > 90 {
		summary = string(runes[:87]) + "..."
	}
	return []string{c.name(), outcome, summary}
}

func (c *cluster) name() string {
	if len(c.Aliases) == 0 {
		return c.Context
	}
	return fmt.Sprintf("%s (also %s)", c.Context, strings.Join(c.Aliases, ", "))
}

func (f *fleet) printHeading(c *cluster) {
	f.ForPeople().Linef("")
	f.ForPeople().Linef("== %s", c.name())
}

func (f *fleet) printHeld(c *cluster) {
	f.printHeading(c)
	_, _ = c.held.WriteTo(f.ForPeople().Out) // The cluster's console has escaped it.
}
