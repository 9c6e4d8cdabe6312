package fleet

import (
	"path"
	"slices"
	"strings"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

// Selection is the value of --contexts and --all-contexts.
type Selection struct {
	patterns []string
	all      bool
}

// AddFlags defines the two flags, if the command takes them.
func AddFlags(c *cli.Command) *Selection {
	s := &Selection{}
	if c.Contexts != cli.OneClusterOnly {
		flags := c.Flags("Many clusters", cli.ManyClusters, cli.ChoosesClusters)
		flags.StringSliceVar(&s.patterns, "contexts", nil,
			"Run against these kubeconfig `CONTEXTS`, in this order; globs such as 'prod-*' work")
		flags.BoolVar(&s.all, "all-contexts", false, "Run against every context in the kubeconfig")
		c.Exclusive = append(c.Exclusive, []string{"contexts", "all-contexts"})
		c.Complete("contexts", cli.CommaSeparated(cli.ContextNames))
	}
	return s
}

// IsMany reports whether either flag was given.
func (s *Selection) IsMany() bool { return s.all || s.patterns != nil }

// CheckFlags refuses the flags that belong to one cluster.
func CheckFlags(env *cli.Env) error {
	var refused []string
	for _, flag := range env.GivenFlags() {
		if !flag.Has(cli.ManyClusters) {
			refused = append(refused, "--"+flag.Name)
		}
	}
	if refused != nil {
		return ForOneCluster(strings.Join(refused, ", "))
	}
	return nil
}

// ForOneCluster refuses something that cannot be used with many.
func ForOneCluster(what string) *problem.Error {
	return problem.Failf("%s can be used with one cluster only, not with --contexts or --all-contexts", what).
		Then("see", problem.Help("many-clusters"))
}

// choose keeps the order of the patterns, so that the user decides which cluster goes first.
func (s *Selection) choose(known []string) ([]string, error) {
	patterns := s.patterns
	if s.all {
		patterns = []string{"*"}
	}
	// A context's name is not a path, so * also matches the slash in the names that EKS writes.
	flatten := strings.NewReplacer("/", "\x00").Replace
	var chosen []string
	for _, pattern := range patterns {
		pattern, found := strings.TrimSpace(pattern), false
		isName := slices.Contains(known, pattern)
		for _, name := range known {
			matches, _ := path.Match(flatten(pattern), flatten(name)) // A malformed glob matches nothing.
			if name == pattern || matches && !isName {
				found = true
				if !slices.Contains(chosen, name) {
					chosen = append(chosen, name)
				}
			}
		}
		if !found {
			return nil, problem.Failf("no context in the kubeconfig matches %q", pattern).
				Then("list them", problem.Kubectl("config", "get-contexts"))
		}
	}
	return chosen, nil
}
