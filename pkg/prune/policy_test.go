package prune

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestARuleThatIgnoresTheOrphanGraceIsNamed(t *testing.T) {
	for _, c := range []struct {
		grace time.Duration
		item  Item
		want  []string
	}{
		{time.Hour, Item{Rule: "helm", Action: Delete}, []string{"--orphan-grace does not apply to the rule helm, which deletes without waiting"}},
		{time.Hour, Item{Rule: "helm", Action: Keep}, nil},
		{time.Hour, Item{Rule: "cert-manager", Action: Delete}, nil},
		{time.Hour, Item{Rule: "hypershift", Action: Delete}, nil},
		{0, Item{Rule: "helm", Action: Delete}, nil},
	} {
		p, err := newPolicy(Options{Rules: []Rule{AllRules}, OrphanGrace: c.grace})
		if got := p.ruleWarnings([]Item{c.item}); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s by %s with a grace of %s: got %q (%v), want %q", c.item.Action, c.item.Rule, c.grace, got, err,
				c.want)
		}
	}
}

func TestNamingARuleOfAFileTurnsItsOthersOff(t *testing.T) {
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file,
		[]byte("rules:\n- {name: scans, names: [a], olderThan: 1d}\n- {name: sidecars, names: [b], olderThan: 1d}\n"),
		0o600); err != nil {
		t.Fatal(err)
	}
	for chosen, want := range map[Rule][]string{"scans": {"scans"}, "helm": {"helm", "scans", "sidecars"}} {
		var p policy
		p.Rules, p.RulesFiles = []Rule{chosen}, []string{file}
		err := p.chooseRules()
		var got []string
		for _, rule := range p.rules {
			got = append(got, string(rule.Name))
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("--rules %s turns on %v (%v), want %v", chosen, got, err, want)
		}
	}
}

func TestSettingOneOptionLeavesTheOthersAtTheirDefaults(t *testing.T) {
	p, err := newPolicy(Options{HelmHistory: 5})
	if err != nil {
		t.Fatal(err)
	}
	if p.MinAge != time.Hour || p.Grace != 6*24*time.Hour || !p.isOn("hypershift") || p.isOn("helm") {
		t.Errorf("got %+v", p.Options)
	}
}
