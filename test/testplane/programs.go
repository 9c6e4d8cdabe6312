package testplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/rogpeppe/go-internal/lockedfile"
)

// DefaultVersion is the Kubernetes version that tests run on unless they name another.
const DefaultVersion = "1.34.3"

// OldVersion is for tests of servers that do not yet publish the hash of their config.
const OldVersion = "1.31.4"

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"

// Assets returns a folder with kube-apiserver and kubectl of a Kubernetes version.
// KUBEBUILDER_ASSETS stands in for the default version only: a test that names an older
// one is about that version.
func Assets(ctx context.Context, version string) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" && version == DefaultVersion {
		return dir, nil
	}
	if _, err := exec.LookPath("micromamba"); err == nil {
		return Conda(ctx, "kubernetes-server="+version, "kubernetes-client")
	}
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	// envtest publishes only some patch releases of each minor one.
	minor := version[:strings.LastIndex(version, ".")]
	return output(exec.CommandContext(ctx, "go", "run", setupEnvtest,
		"use", minor+".x", "--bin-dir", filepath.Join(cache, "envtest"), "--print", "path"))
}

// Program returns the path of a program: conda-forge's build from the given package,
// such as "traefik=3.7.1", or without micromamba the one on PATH.
func Program(ctx context.Context, name, condaPackage string) (string, error) {
	if _, err := exec.LookPath("micromamba"); err != nil {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("install %s (%s), or micromamba to have it fetched: %w", name, condaPackage, err)
		}
		return path, nil
	}
	dir, err := Conda(ctx, condaPackage)
	return filepath.Join(dir, name), err
}

// Conda installs packages from conda-forge into the user's cache, once, and returns
// the folder with their programs.
func Conda(ctx context.Context, packages ...string) (string, error) {
	prefix, err := Cached(strings.ReplaceAll(strings.Join(packages, "_"), "=", "-"), func(prefix string) error {
		args := append([]string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel",
			"conda-forge"}, packages...)
		_, err := output(exec.CommandContext(ctx, "micromamba", args...))
		return err
	})
	return filepath.Join(prefix, "bin"), err
}

// Etcd returns the path of etcd. It is built from the release in test/tools/go.mod, because an
// API server keeps its lists off the watch cache on the etcd 3.4.16 that conda-forge has.
func Etcd(ctx context.Context) (string, error) {
	return goTool(ctx, "etcd", "go.etcd.io/etcd/server/v3")
}

// Etcdutl returns the path of the program that restores etcd's snapshots.
func Etcdutl(ctx context.Context) (string, error) {
	return goTool(ctx, "etcdutl", "go.etcd.io/etcd/etcdutl/v3")
}

// builtTools has the path of each program that goTool has returned. Asking go again is slow.
var builtTools sync.Map

// goTool builds a module that test/tools/go.mod lists as a tool, once for each version.
func goTool(ctx context.Context, name, module string) (string, error) {
	if path, built := builtTools.Load(name); built {
		return path.(string), nil
	}
	goMod, err := output(exec.CommandContext(ctx, "go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	tools := filepath.Join(filepath.Dir(goMod), "test", "tools")
	version, err := output(exec.CommandContext(ctx, "go", "list", "-C", tools, "-m", "-f={{.Version}}", module))
	if err != nil {
		return "", err
	}
	dir, err := Cached(name+"-"+version, func(dir string) error {
		path := filepath.Join(dir, name)
		_, err := output(exec.CommandContext(ctx, "go", "build", "-C", tools, "-ldflags=-s -w", "-o", path, module))
		return err
	})
	if err != nil {
		return "", err
	}
	builtTools.Store(name, filepath.Join(dir, name))
	return filepath.Join(dir, name), nil
}

// Cached returns a folder in the user's cache. Unless an earlier call in any process
// completed it, fill first has to create it.
func Cached(name string, fill func(dir string) error) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	unlock, err := lockedfile.MutexAt(dir + ".lock").Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(complete, nil, 0o600)
}

func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "kubectl-secrets")
	return dir, os.MkdirAll(dir, 0o750)
}

func output(command *exec.Cmd) (string, error) {
	out, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %w\n%s", command, err, exit.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}
