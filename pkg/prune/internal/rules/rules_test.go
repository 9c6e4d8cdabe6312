package rules

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func TestOnlyWhatTheControllerAloneWroteIsItsLeftover(t *testing.T) {
	wrote := func(manager string) string {
		return `{"manager": "` + manager + `", "fieldsV1": {"f:data": {"f:value": {}}}}`
	}
	labelled := func(manager string) string { return `{"manager": "` + manager + `", "fieldsV1": {"f:metadata": {}}}` }
	for name, managers := range map[Name][]string{
		HyperShift:   {"hypershift-operator-manager", "ignition-server-manager"},
		NodePassword: {"k3s-supervisor@cp1.example", "rke2-supervisor@cp1", "deploy@cp1", "k3s"},
		CertManager:  {"cert-manager-certificates-issuing"},
		ClusterAPI:   {"manager"},
	} {
		rule := All[slices.IndexFunc(All, func(r Rule) bool { return r.Name == name })]
		rule.evidence = func(*inventory.Secret, *Facts) Finding { return Delete.because("its owner is gone") }
		for _, controller := range managers {
			for _, c := range []struct {
				writes []string
				want   Conclusion
			}{
				{[]string{wrote(controller)}, Delete},
				{[]string{wrote(controller), labelled("kubectl-label")}, Delete},
				{[]string{wrote(controller), wrote("kubectl-edit")}, Unproven},
				{[]string{wrote("kubectl-create")}, Unproven},
				{[]string{labelled(controller)}, Unproven},
				{nil, Unproven},
			} {
				var s inventory.Secret
				if err := json.Unmarshal([]byte("["+strings.Join(c.writes, ",")+"]"), &s.Writes); err != nil {
					t.Fatal(err)
				}
				if got := rule.Judge(&s, nil); got.Conclusion != c.want {
					t.Errorf("%s, after %s: got %v, want %v", name, c.writes, got, c.want)
				}
			}
		}
	}
}
