package kops

import (
	"cmp"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

const fixRestore = "restore the keyset from an earlier version in the bucket"

// kops returns a command for this store's cluster, whichever one the environment names.
func (s *store) kops(args ...string) problem.Command {
	words := append([]string{"kops"}, args...)
	if s.name() != "" {
		words = append(words, "--name", s.name())
	}
	if state, ok := strings.CutSuffix(strings.TrimSuffix(s.config.Text("spec", "configBase"), "/"), "/"+s.name()); ok {
		words = append(words, "--state", state)
	}
	return problem.Shell(words...)
}

func (s *store) rollOut() problem.Command {
	return s.kops("update", "cluster", "--yes").And(s.kops("rolling-update", "cluster", "--yes"))
}

func (k *keyset) command(verb, id string) problem.Command {
	return k.store.kops(verb, "keypair", cmp.Or(oldNames[k.name], k.name), id)
}

// copyAdvice says how to copy a folder of a bucket, which holds keys, to where only the user can read it.
func copyAdvice(location, dir string) problem.Advice {
	var words []string
	switch scheme, _, _ := strings.Cut(location, "://"); scheme {
	case "s3":
		words = []string{"aws", "s3", "sync"}
	case "gs":
		words = []string{"gcloud", "storage", "rsync", "--recursive"}
	default:
		return problem.Sayf("copy %s to %s with your storage provider's tool", location, dir)
	}
	makeDir := problem.Shell("mkdir", "-p", "-m", "700", dir)
	return problem.Advise("copy the folder", makeDir.And(problem.Shell(append(words, location, dir)...)))
}
