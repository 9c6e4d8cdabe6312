package testplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/lockedfile"
)

// DefaultVersion is the Kubernetes version that tests run on unless they name another.
const DefaultVersion = "1.34.3"

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"

// Assets returns a folder with kube-apiserver, etcd and kubectl of a Kubernetes version.
// KUBEBUILDER_ASSETS stands in for the default version only: a test that names an older
// one is about that version.
func Assets(ctx context.Context, version string) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" && version == DefaultVersion {
		return dir, nil
	}
	if _, err := exec.LookPath("micromamba"); err == nil {
		return Conda(ctx, "kubernetes-server="+version, "kubernetes-client", "etcd")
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
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, strings.ReplaceAll(strings.Join(packages, "_"), "=", "-"))
	unlock, err := lockedfile.MutexAt(filepath.Join(cache, "install.lock")).Lock()
	if err != nil {
		return "", err
	}
	defer unlock()
	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err != nil {
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		args := append([]string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}, packages...)
		if _, err := output(exec.CommandContext(ctx, "micromamba", args...)); err != nil {
			return "", err
		}
		if err := os.WriteFile(complete, nil, 0o600); err != nil {
			return "", err
		}
	}
	return filepath.Join(prefix, "bin"), nil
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
