package cmd

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is stamped in by a release build.
var version string

type versionInfo struct {
	Version   string `json:"version"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
}

func currentVersion() versionInfo {
	var module string
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "(devel)" {
		module = build.Main.Version
	}
	return versionInfo{
		Version:   cmp.Or(version, module, "devel"),
		GoVersion: runtime.Version(),
		Platform:  runtime.GOOS + "/" + runtime.GOARCH,
	}
}

func newVersionCommand(a *app) *cobra.Command {
	var output outputFormat
	command := &cobra.Command{
		Use:               "version",
		Short:             "Print the plugin's version",
		Example:           "  kubectl secrets version -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			return show(a, output, currentVersion(), func(v versionInfo) error {
				a.console.Linef("%s %s (%s, %s)", displayName, v.Version, v.GoVersion, v.Platform)
				return nil
			})
		},
	}
	addOutputFlag(command, &output)
	return command
}
