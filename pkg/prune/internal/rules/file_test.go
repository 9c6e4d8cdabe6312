package rules

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func TestABadRulesFileIsRefusedWithItsLine(t *testing.T) {
	const rule = "rules:\n- name: r\n"
	for text, want := range map[string]string{
		"# nothing\n":                                           "it has no entry",
		"rule: []":                                              `line 1: unknown field "rule"`,
		rule + "  olderThan: 1d":                                "line 2: the entry has no matcher",
		rule + "  names: [a]":                                   "line 2: rule r needs olderThan, ownerGone or both",
		rule + "  names: []":                                    "line 3: the list is empty",
		rule + "  names: [a]\n  selector:":                      "line 4: the value is empty",
		rule + "  names: [a]\n  names: [b]":                     "line 4: names is given twice",
		rule + "  names: [^a.+$]":                               "line 3: \"^a.+$\" can match no name",
		rule + "  selector: {a: b}":                             "line 3: expected one string",
		rule + "  olderThan: 7":                                 `line 3: "7" is not a duration`,
		rule + "  olderThan: -1d":                               "line 3: olderThan cannot be negative",
		rule + "  ownerGone: {resource: pods}":                  "line 3: ownerGone needs resource, and either",
		"rules:\n- {name: helm}":                                `line 2: the name "helm" is taken`,
		"rules:\n- {names: [a], olderThan: 1d}":                 "line 2: the rule has no name",
		"keep:\n- {names: [a]}\n---\n---\nkeep:\n- {}":          "line 6: the entry has no matcher",
		"keep:\n- {names: [a], olderThan: 1d}":                  `line 2: unknown field "olderThan"`,
		`{"keep": [{"types": ["Opaque"]}, {"types": ["a/*"]}]}`: "line 1: \"a/*\" is not a Secret's type",
	} {
		if err := new(UserRules).Add("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %s", text, err, want)
		}
	}
}

func TestAUsersRuleOverridesOnlyWhatItNames(t *testing.T) {
	facts := NewFacts(time.Now(), inventory.NewSet(nil))
	s := &inventory.Secret{
		Type:     "example.com/job",
		Metadata: inventory.Metadata{Namespace: "kube-system", Name: "job-1"},
	}
	for matcher, want := range map[string]string{
		"names: job-*": foreignType,
		"types: example.com/job, namespaces: '*'":         systemNamespace,
		"types: example.com/job, namespaces: kube-system": "",
	} {
		var user UserRules
		if err := user.Add("f", []byte("rules: [{name: r, olderThan: 1d, "+matcher+"}]")); err != nil {
			t.Fatal(err)
		}
		if rule := user.Rules[0]; rule.Judge(s, facts).Conclusion != Delete || rule.Protection(s, facts) != want {
			t.Errorf("%s: got %v and %q, want %q", matcher, rule.Judge(s, facts), rule.Protection(s, facts), want)
		}
	}
}
