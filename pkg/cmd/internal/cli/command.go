// Package cli is the kit that every command is made from. A Command defines flags and has a Job.
// A Job runs against an Env, which is one cluster and a console, and returns a Result.
package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/pflag"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Name is what users type to run the plugin.
const Name = string(problem.ProgramPlugin)

// Command is one subcommand. Its flags are defined with the method Flags.
type Command struct {
	// Use is the name, followed by the arguments for the help.
	Use, Short, Long, Example string
	// TakesArgs allows arguments, which are then in Env.Args.
	TakesArgs    bool
	CompleteArgs Completer
	// Contexts says whether the command takes --contexts.
	Contexts Contexts
	// Check validates flags and arguments once, before any cluster is contacted. It may be nil.
	Check func(*Env) error
	Job   Job

	// Exclusive lists flags that cannot be given together.
	Exclusive [][]string
	// Completers offer the values of flags, by the flag's name.
	Completers map[string]Completer

	sets   []flagSet
	format Format
	yes    bool
}

// Contexts is what a command does in each of many clusters.
type Contexts int

// A command that writes is planned everywhere, and then applied in one cluster at a time.
const (
	OneClusterOnly Contexts = iota
	ReadsEach
	WritesEach
	// WritesEachNamespace works in the context's namespace, unless it gets -A.
	WritesEachNamespace
)

// Job is a command without its command line. With --contexts it plans in many clusters at once,
// so it must not change itself.
type Job interface {
	// Plan only reads. Its Result is shown even if there is an error.
	Plan(context.Context, *Env) (Plan, error)
}

// Plan is what a job found, and what it would change.
type Plan struct {
	// Result is shown if nothing is applied.
	Result
	// Question is asked before Apply. It is empty if Apply needs no consent, or asks for itself.
	Question string
	// Apply is nil for a command that only reads, in a dry run, and when there is nothing to do.
	Apply func(context.Context) (Result, error)
}

// Result is how a job ended.
type Result struct {
	// Value is what -o json and -o yaml print. If it is a pointer, Print finds its advice aimed.
	Value any
	// Print shows the result in every other format, and in all formats if there is no Value.
	Print func() error
	// Close follows in every format, unless the job failed. It prints the last lines, and
	// returns ErrFindings or a refusal if the exit code is not to be 0.
	Close func() error

	// Summary is the cluster's row with --contexts.
	Summary string
	// NeedsALook puts the whole output below that row although the job succeeded, because exit
	// code 0 must not hide what was found or not checked.
	NeedsALook bool
	// Unfinished is why no further cluster may be changed although the job succeeded.
	Unfinished string
}

// Run takes a job through its plan, its question and its changes on one cluster.
func Run(ctx context.Context, env *Env, job Job) error {
	plan, err := job.Plan(ctx, env)
	applies := err == nil && plan.Apply != nil
	if applies && plan.Question != "" {
		err = env.Confirm(ctx, plan.Question)
	}
	if applies && err == nil {
		plan.Result, err = plan.Apply(ctx)
	}
	return env.Finish(&plan.Result, err)
}

// Start returns the Env of a command whose flags have been parsed. All are the plugin's commands.
func (c *Command) Start(env Env, all []*Command, args []string) (*Env, error) {
	env.Args, env.Format, env.Yes = args, c.format, c.yes
	env.command, env.commands = c, all
	for _, flag := range slices.Concat(env.Kube.flags(), c.AllFlags()) {
		if !flag.Changed {
			continue
		}
		given := givenFlag{flag, []string{flag.Value.String()}}
		if list, repeats := flag.Value.(pflag.SliceValue); repeats {
			given.values = list.GetSlice()
		}
		// An unset variable in a script must not mean a default: another cluster, a random key, no backup.
		if !flag.Has(MayBeEmpty) && (len(given.values) == 0 || slices.Contains(given.values, "")) {
			return &env, problem.Failf("--%s is empty", flag.Name)
		}
		env.given = append(env.given, given)
	}
	if slices.Contains(args, "") {
		return &env, errors.New("one of the names is empty")
	}
	return &env, nil
}
