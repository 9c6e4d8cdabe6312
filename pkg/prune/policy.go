package prune

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/words"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/audit"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

// policy is Options, checked and parsed.
type policy struct {
	Options
	selector labels.Selector
	// rules are all that are on, and userRules those among them that come from files.
	rules, userRules []rules.Rule
	keeps            []keep
	// reviewed has the changes of Options.Reviewed, and is nil without it.
	reviewed map[types.NamespacedName]Item
	auditLog *audit.Log
}

func newPolicy(o Options) (*policy, error) {
	o = o.withDefaults()
	switch {
	case o.MinAge < Off || o.Grace < Off || o.OrphanGrace < 0 || o.PageSize < Off || o.Limit < 0:
		return nil, problem.Failf("--min-age, --grace, --orphan-grace, --limit and --chunk-size cannot be negative")
	case o.HelmHistory < 1:
		return nil, problem.Failf("--helm-history must be at least 1")
	case o.Unmark && (o.IncludeUnreferenced || o.OrphanGrace > 0 || o.Limit > 0 || o.Backup != ""):
		return nil, problem.Failf(
			"--unmark only removes marks, so it does not go with --include-unreferenced, --orphan-grace, " +
				"--limit or --backup",
		)
	case o.Explain != "" && (len(o.Names) > 0 || o.Reviewed != nil):
		return nil, problem.Failf(
			"--explain looks at one Secret, so it does not go with --plan or with names as arguments")
	}
	selector, err := labels.Parse(o.Selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	p := &policy{Options: o, selector: selector}
	for _, pattern := range o.Keep {
		k, valid := keepByPattern(pattern)
		if !valid {
			return nil, problem.Failf("--keep %q can match no Secret", pattern).
				Hintf("give NAME or NAMESPACE/NAME in lower case, with *, ? and [a-z] as in a shell")
		}
		p.keeps = append(p.keeps, k)
	}
	if err := p.chooseRules(); err != nil {
		return nil, err
	}
	err = p.indexReviewed()
	return p, err
}

func (p *policy) chooseRules() error {
	var user rules.UserRules
	for _, path := range p.RulesFiles {
		text, err := files.Read(path)
		if err == nil {
			text, err = files.Text(text)
		}
		if err == nil {
			err = user.Add(path, text)
		}
		if err != nil {
			return problem.Failf("--rules-file %s: %w", path, err)
		}
	}
	known := append(Rules(), DefaultRules, AllRules)
	for _, rule := range user.Rules {
		known = append(known, rule.Name)
	}
	for _, name := range p.Rules {
		if !slices.Contains(known, name) {
			return problem.Failf("there is no rule %q", name).Hintf("--rules takes any of %s", words.List(known))
		}
	}
	for _, rule := range rules.All {
		if slices.Contains(p.Rules, rule.Name) || slices.Contains(p.Rules, AllRules) ||
			rule.ByDefault && slices.Contains(p.Rules, DefaultRules) {
			p.rules = append(p.rules, rule)
		}
	}
	// A file's rules are all on, unless some of them are named.
	named := slices.DeleteFunc(slices.Clone(user.Rules),
		func(rule rules.Rule) bool { return !slices.Contains(p.Rules, rule.Name) })
	if len(named) == 0 || slices.Contains(p.Rules, AllRules) {
		named = user.Rules
	}
	p.rules, p.userRules = append(p.rules, named...), named
	for _, match := range user.Keeps {
		p.keeps = append(p.keeps, keep{"the keep entry at " + match.Source, match.Fits})
	}
	return nil
}

func (p *policy) ownerResources() (resources []string) {
	for _, rule := range p.rules {
		if rule.OwnerResource != "" {
			resources = append(resources, rule.OwnerResource)
		}
	}
	return resources
}

func (p *policy) isOn(name Rule) bool {
	return slices.ContainsFunc(p.rules, func(rule rules.Rule) bool { return rule.Name == name })
}

// ruleWarnings name the rules that do less than the user asked, or sooner.
func (p *policy) ruleWarnings(items []Item) (warnings []string) {
	deleting, overruled := map[Rule]bool{}, map[Rule]int{}
	for _, item := range items {
		deleting[item.Rule] = deleting[item.Rule] || item.Action == Delete
		overruled[item.Overrules]++
	}
	for _, rule := range p.rules {
		if p.OrphanGrace > 0 && !rule.RestsOnAbsence && deleting[rule.Name] {
			warnings = append(warnings,
				fmt.Sprintf("--orphan-grace does not apply to the rule %s, which deletes without waiting", rule.Name))
		}
		if count := overruled[rule.Name]; count > 0 {
			warnings = append(
				warnings,
				fmt.Sprintf("your rule %s does not delete %d of the Secrets that it fits; the plan says why", rule.Name,
					count),
			)
		}
	}
	return warnings
}

func (p *policy) selects(s *inventory.Secret) bool {
	_, reviewed := p.reviewed[types.NamespacedName{Namespace: s.Namespace, Name: s.Name}]
	return (reviewed || p.reviewed == nil) && p.inScope(s.Namespace, s.Name) && p.selector.Matches(labels.Set(s.Labels))
}

func (p *policy) inScope(namespace, name string) bool {
	return cmp.Or(p.Namespace, namespace) == namespace && cmp.Or(p.Explain, name) == name &&
		(len(p.Names) == 0 || slices.ContainsFunc(p.Names, func(given string) bool { return spells(given, namespace, name) }))
}

// spells allows the forms in which this command and "kubectl get -o name" print a Secret.
func spells(given, namespace, name string) bool {
	return given == name || given == namespace+"/"+name || given == "secret/"+name
}

// keep is a --keep pattern, or a keep entry of a rules file.
type keep struct {
	description string
	fits        func(*inventory.Secret) bool
}

// keepByPattern takes a glob for NAME or NAMESPACE/NAME.
func keepByPattern(pattern string) (k keep, valid bool) {
	parts := strings.SplitN(pattern, "/", 2)
	return keep{"--keep " + pattern, func(s *inventory.Secret) bool {
		name := s.Name
		if len(parts) == 2 {
			name = s.Namespace + "/" + s.Name
		}
		matched, _ := path.Match(pattern, name)
		return matched
	}}, rules.IsGlob(parts[0]) && rules.IsGlob(parts[len(parts)-1])
}

func (j judge) optOut(s *inventory.Secret) string {
	switch {
	case rules.OptsOut(s.Labels, s.Annotations):
		return "opted out with " + kube.KeepLabel
	case j.facts.KeptNamespaces[s.Namespace]:
		return "its Namespace is opted out with " + kube.KeepLabel
	case strings.EqualFold(s.Labels["kor/used"], "true"):
		return "opted out with kor/used=true"
	// Helm trims and folds the value too.
	case strings.EqualFold(strings.TrimSpace(s.Annotations["helm.sh/resource-policy"]), "keep"):
		return "opted out with helm.sh/resource-policy=keep"
	}
	for _, k := range j.keeps {
		if k.fits(s) {
			return "matches " + k.description
		}
	}
	return ""
}

// idleKeeps warns of the keeps that protect nothing, which is how a typing mistake shows.
func (p *policy) idleKeeps(cluster *inventory.Set) (warnings []string) {
	for _, k := range p.keeps {
		if !slices.ContainsFunc(cluster.All, k.fits) {
			warnings = append(warnings, k.description+" matches no Secret in the cluster")
		}
	}
	return warnings
}
