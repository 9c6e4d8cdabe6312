package cli

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubectl-secrets/kubectl-secrets/internal/duration"
)

// Heading is the group of a flag in the help. Groups appear in the order of their first flags.
type Heading string

// Everyday comes first, and has at most eight flags.
const Everyday Heading = "Flags"

// Trait says how a flag is treated. A flag with none is left out of advice and is for one cluster only.
type Trait int

const (
	// Carried flags are repeated in advice, if the advised command carries a flag of that name too.
	Carried Trait = 1 << iota
	// Withheld flags are needed like Carried ones, but may hold a password, so advice only names them.
	Withheld
	// ManyClusters flags mean the same in every cluster, and are allowed with --contexts.
	ManyClusters
	// MayBeEmpty lifts the rule that an empty value is an error.
	MayBeEmpty
	// Once refuses a second value, which would silently replace the first.
	Once
	// ChoosesClusters flags are replaced by --context in each cluster's advice.
	ChoosesClusters
)

// Flag is a flag with its heading and traits.
type Flag struct {
	*pflag.Flag
	Heading Heading
	traits  Trait
}

// Has reports whether the flag has any of the traits.
func (f Flag) Has(traits Trait) bool { return f.traits&traits != 0 }

type flagSet struct {
	*pflag.FlagSet
	heading Heading
	traits  Trait
}

// FlagSet defines flags that share a heading and traits.
type FlagSet struct{ *pflag.FlagSet }

// Flags returns a set in which to define flags.
func (c *Command) Flags(heading Heading, traits ...Trait) FlagSet {
	set := flagSet{FlagSet: pflag.NewFlagSet("", pflag.ContinueOnError), heading: heading}
	set.SortFlags = false
	for _, trait := range traits {
		set.traits |= trait
	}
	c.sets = append(c.sets, set)
	return FlagSet{set.FlagSet}
}

// AllFlags returns the command's own flags, in the order of their definition.
func (c *Command) AllFlags() (all []Flag) {
	for _, set := range c.sets {
		set.VisitAll(func(flag *pflag.Flag) { all = append(all, Flag{flag, set.heading, set.traits}) })
	}
	return all
}

// AddTo hands the command's flags to the parser.
func (c *Command) AddTo(parser *pflag.FlagSet) {
	for _, flag := range c.AllFlags() {
		if flag.Has(Once) {
			flag.Value = &onceValue{Value: flag.Value}
		}
		parser.AddFlag(flag.Flag)
	}
}

// Name is the first word of Use.
func (c *Command) Name() string { return strings.Fields(c.Use)[0] }

// Format is the value of -o. The empty one is for people.
type Format string

// The formats of every command.
const (
	JSON Format = "json"
	YAML Format = "yaml"
)

// OutputFlag defines -o, which sets Env.Format. Result.Print must print the further formats.
func (c *Command) OutputFlag(heading Heading, further ...Format) {
	value := &formatValue{&c.format, []string{string(JSON), string(YAML)}}
	for _, format := range further {
		value.known = append(value.known, string(format))
	}
	c.Flags(heading, ManyClusters).VarP(value, "output", "o", "Print the result as "+value.choices())
	c.Complete("output", Words(value.known...))
}

// YesFlag defines --yes, which answers Env.Confirm.
func (c *Command) YesFlag(heading Heading, usage string) {
	c.Flags(heading, ManyClusters).BoolVarP(&c.yes, "yes", "y", false, usage)
}

// DryRunFlag defines --dry-run, which also takes kubectl's spellings.
func (c *Command) DryRunFlag(heading Heading, dryRun *bool) {
	flags := c.Flags(heading, ManyClusters)
	flags.VarPF((*dryRunValue)(dryRun), "dry-run", "", "Show the plan and change nothing").NoOptDefVal = "true"
}

// DurationVar is pflag's, but also takes days, such as 90d.
func (f FlagSet) DurationVar(target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	f.Var((*durationValue)(target), name, usage)
}

type formatValue struct {
	format *Format
	known  []string
}

func (f *formatValue) String() string { return string(*f.format) }
func (f *formatValue) Type() string   { return "FORMAT" }

func (f *formatValue) choices() string {
	last := len(f.known) - 1
	return strings.Join(f.known[:last], ", ") + " or " + f.known[last]
}

func (f *formatValue) Set(value string) error {
	if !slices.Contains(f.known, value) {
		return errors.New("must be " + f.choices())
	}
	*f.format = Format(value)
	return nil
}

type dryRunValue bool

func (f *dryRunValue) String() string   { return strconv.FormatBool(bool(*f)) }
func (f *dryRunValue) Type() string     { return "bool" }
func (f *dryRunValue) IsBoolFlag() bool { return true }

func (f *dryRunValue) Set(value string) error {
	switch value {
	case "true", "client":
		*f = true
	case "false", "none":
		*f = false
	default:
		return errors.New("must be client or none, or be given without a value")
	}
	return nil
}

type durationValue time.Duration

func (*durationValue) Type() string { return "duration" }

// String gives "0" for zero, which pflag leaves out of the help as no default.
func (d *durationValue) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (d *durationValue) Set(text string) error {
	parsed, err := duration.Parse(text)
	if err != nil {
		return err
	}
	*d = durationValue(parsed)
	return nil
}

type onceValue struct {
	pflag.Value
	given bool
}

func (v *onceValue) Set(value string) error {
	if v.given && value != v.String() {
		return errors.New("this flag takes only one value")
	}
	v.given = true
	return v.Value.Set(value)
}
