package rules

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

// kustomize appends ten hex digits, with 0, 1, 3, a and e replaced so that they spell no word.
var generatedName = regexp.MustCompile(`^(.+-)[2456789bcdfghkmt]{10}$`)

func judgeKustomize(s *inventory.Secret, f *Facts) Finding {
	match := generatedName.FindStringSubmatch(s.Name)
	if match == nil {
		return Finding{}
	}
	for _, other := range f.Secrets.WithPrefix(s.Namespace, match[1]) {
		sameGenerator := len(other.Name) == len(s.Name) && other.Type == s.Type && generatedName.MatchString(other.Name)
		if sameGenerator && other.InUse() && other.Created.After(s.Created) {
			return Delete.because("superseded by %s, which %s uses", other.Name, other.Uses[0].Object)
		}
	}
	return Finding{}
}

const helmType = "helm.sh/release.v1"

func judgeHelm(s *inventory.Secret, f *Facts) Finding {
	release := s.Labels["name"]
	prefix := "sh.helm.release.v1." + release + ".v"
	revisionOf := func(s *inventory.Secret) (int, bool) {
		revision, err := strconv.Atoi(strings.TrimPrefix(s.Name, prefix))
		return revision, err == nil && s.Type == helmType && s.Labels["owner"] == "helm" && s.Labels["name"] == release
	}
	revision, ok := revisionOf(s)
	if !ok {
		return Finding{}
	}
	if s.Labels["status"] == "deployed" {
		return Needed.because("the deployed revision of Helm release %s", release)
	}
	newer, newest, newestStatus := 0, revision, ""
	for _, other := range f.Secrets.WithPrefix(s.Namespace, prefix) {
		if number, ok := revisionOf(other); ok && number > revision {
			newer++
			if number > newest {
				newest, newestStatus = number, other.Labels["status"]
			}
		}
	}
	switch {
	case newer < f.HelmHistory:
		return Needed.because("within the history of %d that Helm release %s keeps", f.HelmHistory, release)
	case strings.HasPrefix(newestStatus, "pending-"): // It may end in a rollback.
		return Needed.because("Helm release %s is %s", release, newestStatus)
	}
	return Delete.because("Helm release %s is at revision %d, and keeps a history of %d", release, newest, f.HelmHistory)
}
