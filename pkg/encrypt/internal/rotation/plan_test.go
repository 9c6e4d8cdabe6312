package rotation

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
)

func TestPlans(t *testing.T) {
	young, future := handMade("key-20251231T235000Z-abcd"), handMade("key-20361226T000000Z-abcd")
	text := func(providers string) Version {
		f, err := config.Parse(
			[]byte(
				"apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n" + providers,
			),
		)
		if err != nil {
			t.Fatal(err)
		}
		return VersionOf(f)
	}
	const rotation = "add NEW (aescbc), for reading only; write with NEW (aescbc); retire "
	for name, c := range map[string]struct {
		goal Goal
		from Version
		want string
	}{
		"a whole rotation":          {from: secretsUnder(oldKey), want: rotation + "old (aescbc); rewrite"},
		"a key that is not due":     {from: secretsUnder(young), want: ""},
		"a rotation under way":      {from: secretsUnder(young, oldKey), want: "retire old (aescbc); rewrite"},
		"a key from the future":     {from: secretsUnder(future), want: rotation + future.String() + "; rewrite"},
		"the key that is in use":    {goal: Goal{NewKeySecret: secretOf("old")}, from: secretsUnder(oldKey), want: ""},
		"another key, however soon": {goal: Goal{NewKeySecret: secretOf("new")}, from: secretsUnder(young), want: rotation + young.String() + "; rewrite"},
		"a free name": {goal: Goal{NewKeyName: "new"}, from: secretsUnder(young),
			want: strings.ReplaceAll(rotation, "NEW", "new") + young.String() + "; rewrite"},
		"a name that is taken": {goal: Goal{NewKeyName: "old"}, from: secretsUnder(oldKey),
			want: rotation + "old (aescbc); " + strings.ReplaceAll(rotation, "NEW", "old") + "NEW (aescbc); rewrite"},
		"a KMS with a leftover key": {
			from: text("  - kms: {apiVersion: v2, name: vault, endpoint: 'unix:///kms'}\n  - aescbc: {keys: [{name: old, secret: " + secretOf("old") + "}]}\n"),
			want: "the config writes with the KMS provider vault, whose key is not in it",
		},
	} {
		c.goal.Command, c.goal.MinKeyAge = RotateKeys, time.Hour
		c.goal.Editor = FileEditor(c.goal, false,
			func(layout config.Layout) config.Mint { return config.NewMint(epoch, layout) })
		plan, err := PlanFor(c.goal, Facts{Observation: Observation{Now: epoch, Copies: []Copy{{Version: c.from}}}})
		var steps []string
		for _, change := range plan.Changes {
			steps = append(steps, regexp.MustCompile(`key-2026\w+-\w+`).ReplaceAllString(change.Summary(), "NEW"))
		}
		if plan.Rewrite != nil {
			steps = append(steps, "rewrite")
		}
		if err != nil {
			steps = append(steps, err.Error())
		}
		if got := strings.Join(steps, "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAKeyThatWasDemotedIsNeverTakenForThePreparedOne(t *testing.T) {
	demoted := handMade("key-20251231T235000Z-abcd")
	f := Facts{
		Observation: Observation{Copies: []Copy{{Version: secretsUnder(newKey, demoted)}}},
		Journal:     lock.Journal{},
	}
	f.Journal.Phases = []lock.PhaseRecord{f.Copies[0].phase(lock.Promoted, "")}
	if at, err := Locate(Goal{}, f); err != nil || at.Next(f.Journal) != Reencrypt {
		t.Errorf("the stage is %s: %v", at.Stage, err)
	}
}

func TestAConfigThatCannotLoseItsOldKeyIsRefusedBeforeTheFirstEdit(t *testing.T) {
	f, err := config.Parse([]byte(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc:
      keys:
      - &old {name: old, secret: ` + secretOf("old") + `}
- resources: [configmaps]
  providers:
  - aescbc:
      keys:
      - *old
`))
	if err != nil {
		t.Fatal(err)
	}
	g, facts := Goal{
		Command: Prepare,
	}, Facts{
		Observation: Observation{Now: epoch, Copies: []Copy{{Version: VersionOf(f)}}},
	}
	g.Editor = FileEditor(g, false, func(layout config.Layout) config.Mint { return config.NewMint(epoch, layout) })
	facts.Servers.Servers = []apiservers.Server{reached("cp1", 34, VersionOf(f), epoch)}
	if got := nameOf(Decide(g, facts)); !strings.HasPrefix(got, "refuse: the config cannot be edited safely") {
		t.Errorf("got %q", got)
	}
}

func TestEnableFinishesForEveryResourceThatItBeganWith(t *testing.T) {
	f, err := config.Parse(
		[]byte(
			"apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers: [{identity: {}}]\n",
		),
	)
	if err != nil {
		t.Fatal(err)
	}
	enable := func(from Version, j lock.Journal, resources ...schema.GroupResource) Plan {
		g := Goal{Command: Enable, Resources: resources}
		g.Editor = FileEditor(g, false, func(layout config.Layout) config.Mint { return config.NewMint(epoch, layout) })
		plan, err := PlanFor(g,
			Facts{Observation: Observation{Now: epoch, Copies: []Copy{{Version: from}}}, Journal: j})
		if err != nil {
			t.Fatal(err)
		}
		return plan
	}
	first := enable(VersionOf(f), lock.Journal{}, config.Secrets, schema.GroupResource{Resource: "configmaps"}).Changes[0]
	key := first.Added()[0]
	resumed := enable(first.To, lock.Journal{Phases: []lock.PhaseRecord{first.To.phase(lock.Prepared, key.Name)}},
		config.Secrets)
	if writers := resumed.End.Layout.Writers(); len(writers) != 1 || writers[0] != key {
		t.Errorf("the config writes with %v, want only %s", writers, key)
	}
}
