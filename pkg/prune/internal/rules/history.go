package rules

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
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

func judgeHelm(s *inventory.Secret, f *Facts) Finding {
	if s.Type != helm.RecordType {
		return judgeHelmResource(s, f)
	}
	release := s.Labels["name"]
	prefix := "sh.helm.release.v1." + release + ".v"
	revisionOf := func(s *inventory.Secret) (int, bool) {
		revision, err := strconv.Atoi(strings.TrimPrefix(s.Name, prefix))
		return revision, err == nil && s.Type == helm.RecordType && helm.ReleaseOf(s.Labels) == release
	}
	revision, ok := revisionOf(s)
	if !ok || release == "" {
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
	return Delete.because("Helm release %s is at revision %d, and keeps a history of %d", release, newest,
		f.HelmHistory)
}

// judgeHelmResource is for a Secret that a chart made. Helm never removes a hook's when it uninstalls.
func judgeHelmResource(s *inventory.Secret, f *Facts) Finding {
	_, isHook := s.Annotations[helm.HookKey]
	release := s.Annotations[helm.ReleaseNameKey]
	if !isHook && release == "" {
		return Finding{}
	}
	if s.AppliedBy != nil {
		return Needed.because("%s applied it", s.AppliedBy)
	}
	// A hook does not say whose it is, but charts put the release's name in a label, or start names with it.
	release = cmp.Or(release, s.Labels["app.kubernetes.io/instance"], s.Labels["release"])
	if release != "" {
		if f.Releases.Has(release) {
			return Needed.because("part of Helm release %s", release)
		}
		return Unproven.because("Helm made it for the release %s, of which there is no record", release)
	}
	for _, record := range f.Releases.For(s.Namespace) {
		if strings.HasPrefix(s.Name, record.Release) {
			return Needed.because("a hook of Helm release %s", record.Release)
		}
	}
	return Unproven.because("a Helm hook that is named after no installed release")
}
