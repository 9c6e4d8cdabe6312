package cmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// outputFormat is the value of -o. The empty one is for people.
type outputFormat string

const (
	outputJSON outputFormat = "json"
	outputYAML outputFormat = "yaml"
)

func addOutputFlag(command *cobra.Command, format *outputFormat) {
	command.Flags().VarP(format, "output", "o", "Print the result as json or yaml")
	completeFlag(command, "output", completeWords(string(outputJSON), string(outputYAML)))
}

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "FORMAT" }

func (f *outputFormat) Set(value string) error {
	*f = outputFormat(value)
	if *f != outputJSON && *f != outputYAML {
		return errors.New("must be json or yaml")
	}
	return nil
}

// show prints a result in the chosen format; forPeople prints the default one.
func show[Result any](a *app, format outputFormat, result Result, forPeople func(Result) error) error {
	a.console.EndProgress()
	problem.Aim(a.aimCall).All(&result)
	if a.target != nil {
		a.target.Result = result
	}
	switch format {
	case outputJSON:
		return a.console.JSON(result)
	case outputYAML:
		return a.console.YAML(result)
	}
	return forPeople(result)
}
