package cmd

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"
)

// dryRunFlag is a switch that also takes kubectl's spellings.
type dryRunFlag bool

func addDryRunFlag(command *cobra.Command, dryRun *bool) {
	flag := command.Flags().VarPF((*dryRunFlag)(dryRun), "dry-run", "", "Show the plan and change nothing")
	flag.NoOptDefVal = "true"
}

func (f *dryRunFlag) String() string   { return strconv.FormatBool(bool(*f)) }
func (f *dryRunFlag) Type() string     { return "bool" }
func (f *dryRunFlag) IsBoolFlag() bool { return true }

func (f *dryRunFlag) Set(value string) error {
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
