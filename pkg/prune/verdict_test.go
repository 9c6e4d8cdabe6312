package prune

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/rules"
)

func TestAnySafeguardStopsAnyDeletion(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	longAgo := now.AddDate(-1, 0, 0)
	type change func(*inventory.Secret, *judge)
	served := func(j *judge, resource string) { j.facts.Listed[schema.ParseGroupResource(resource)] = true }
	writtenBy := func(s *inventory.Secret, manager string) {
		if err := json.Unmarshal([]byte(`[{"manager": "`+manager+`", "fieldsV1": {"f:data": {}}}]`),
			&s.Writes); err != nil {
			t.Fatal(err)
		}
	}
	dooms := []change{
		func(s *inventory.Secret, _ *judge) {
			s.Annotations[unreferencedMark.uidKey], s.Annotations[unreferencedMark.sinceKey] = string(
				s.UID), rules.Timestamp(
				longAgo,
			)
		},
		func(s *inventory.Secret, j *judge) {
			s.Name, s.Annotations[hypershift.NodePoolKey] = "user-data-pool-0123abcd", "clusters/pool"
			writtenBy(s, "hypershift-operator-manager")
			served(j, "nodepools.hypershift.openshift.io")
		},
		func(s *inventory.Secret, j *judge) {
			s.Namespace, s.Name = "kube-system", "n.node-password.k3s"
			writtenBy(s, "k3s-supervisor@cp1")
			served(j, "nodes")
		},
		func(s *inventory.Secret, j *judge) {
			s.Name, s.Labels["cluster.x-k8s.io/cluster-name"] = "c-ca", "c"
			s.Owners = []metav1.OwnerReference{{APIVersion: "cluster.x-k8s.io/v1beta2", Kind: "Cluster"}}
			writtenBy(s, "manager")
			served(j, "clusters.cluster.x-k8s.io")
		},
	}
	safeguards := []change{
		func(s *inventory.Secret, _ *judge) { s.Users, s.Uses = 1, []inventory.Use{{}} },
		func(_ *inventory.Secret, j *judge) { j.blindSpot = "pods could not be read" },
		func(s *inventory.Secret, _ *judge) { s.Annotations[kube.KeepLabel] = "" },
		func(s *inventory.Secret, _ *judge) { s.Created = now.Add(time.Second) },
		func(_ *inventory.Secret, j *judge) {
			j.facts.KeptNamespaces = map[string]bool{"clusters-guest": true, "kube-system": true}
		},
		func(s *inventory.Secret, _ *judge) { s.TaggedOwner = &inventory.TaggedOwner{Explicit: true} },
		func(_ *inventory.Secret, j *judge) { j.Unmark = true },
		func(s *inventory.Secret, _ *judge) { s.Finalizers = []string{"a/b"} },
		func(s *inventory.Secret, _ *judge) {
			s.Owners = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod"}}
		},
		func(s *inventory.Secret, _ *judge) { s.Labels["tfstate"] = "true" },
		func(s *inventory.Secret, _ *judge) { s.Type = "example.com/licence" },
		func(s *inventory.Secret, j *judge) { // With the API not served, absence is no evidence.
			clear(j.facts.Listed)
			s.UID = "of-a-copy"
		},
	}
	policy, err := newPolicy(Options{Rules: []Rule{AllRules}, IncludeUnreferenced: true})
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		s := &inventory.Secret{Type: "Opaque", Metadata: inventory.Metadata{
			Namespace:   "clusters-guest",
			Name:        "s",
			UID:         "u",
			Created:     longAgo,
			Labels:      map[string]string{},
			Annotations: map[string]string{},
		}}
		fresh := *policy
		j := judge{policy: &fresh, facts: rules.NewFacts(now, inventory.NewSet(nil))}
		dooms[random.IntN(len(dooms))](s, &j)
		if d := j.decide(s); d.Action != Delete {
			t.Fatalf("with no safeguard: %+v", d)
		}
		for _, i := range random.Perm(len(safeguards))[:1+random.IntN(3)] {
			safeguards[i](s, &j)
			if d := j.decide(s); d.Action == Delete || d.Action == Expire || d.Reason == "" {
				t.Fatalf("after safeguard %d: %+v", i, d)
			}
		}
	}
}
