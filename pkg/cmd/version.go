package cmd

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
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

func versionCommand() *cli.Command {
	c := &cli.Command{
		Use:     "version",
		Short:   "Print the plugin's version",
		Example: "  kubectl secrets version -o json",
		Job:     currentVersion(),
	}
	c.OutputFlag(cli.Everyday)
	return c
}

func (v versionInfo) Plan(_ context.Context, env *cli.Env) (cli.Plan, error) {
	return cli.Plan{Result: cli.Result{Value: v, Print: func() error {
		env.Linef("%s %s (%s, %s)", cli.Name, v.Version, v.GoVersion, v.Platform)
		return nil
	}}}, nil
}
