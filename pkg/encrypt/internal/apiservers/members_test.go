package apiservers

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

func TestAccount(t *testing.T) {
	fresh := func(host string) identity { return identity{name: "lease-" + host, hostname: host, age: time.Second} }
	aged := func(host string, age time.Duration) identity {
		return identity{name: "lease-" + host, hostname: host, age: age}
	}
	identified := func(host string) Server { return Server{Presence: Reached, Facts: Facts{IDHash: fresh(host).idHash()}} }
	anonymous := Server{Name: "?", Presence: Reached}
	for name, c := range map[string]struct {
		members members
		reached []Server
		want    string
	}{
		"by ID":                      {members{leases: []identity{fresh("a"), fresh("b")}}, []Server{identified("b")}, "b:reached a:unreachable"},
		"a Lease that remains":       {members{leases: []identity{fresh("a"), aged("b", time.Minute)}}, []Server{anonymous}, "a:reached b:down"},
		"by count alone":             {members{leases: []identity{fresh("a"), fresh("b")}}, []Server{anonymous, anonymous}, "?:reached ?:reached"},
		"too few, and not known who": {members{leases: []identity{fresh("a"), fresh("b")}}, []Server{anonymous}, "?:reached a or b:unreachable"},
		"a renewal overdue":          {members{leases: []identity{aged("a", 20*time.Second), fresh("b")}}, []Server{anonymous}, "?:reached a:unreachable"},
		"one server twice":           {members{leases: []identity{fresh("a"), fresh("b")}}, []Server{identified("a"), identified("a")}, "a:reached a:reached b:unreachable"},
		"by certificate": {
			members{leases: []identity{fresh("a"), fresh("b")}}, []Server{{Presence: Reached, certificateNames: []string{"kubernetes", "b"}}}, "b:reached a:unreachable",
		},
		"by the Node's address": {
			members{leases: []identity{fresh("a"), fresh("b")}, nodes: []node{{name: "A.example.com", aliases: []string{"127.0.0.9"}}}},
			[]Server{{Presence: Reached, Aliases: []string{"127.0.0.9"}}}, "a:reached b:unreachable",
		},
		"a Node without a Lease":         {members{leases: []identity{fresh("a")}, nodes: []node{{name: "a"}, {name: "b"}}}, []Server{identified("a")}, "a:reached b:down"},
		"a Node not named like its host": {members{leases: []identity{fresh("a")}, nodes: []node{{name: "i-0abc"}}}, []Server{identified("a")}, "a:reached"},
	} {
		var got []string
		for _, s := range c.members.account(c.reached) {
			got = append(got, s.Name+":"+string(s.Presence))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestWritersSince(t *testing.T) {
	facts := func(started float64, counts map[string]int) Facts {
		text := fmt.Sprintf("other_metric 1\nprocess_start_time_seconds %v\n", started)
		for labels, count := range counts {
			text += fmt.Sprintf("%s{%s,status=\"OK\",transformation_type=\"to_storage\"} %d\n", transformations, labels,
				count)
		}
		parsed, err := parseFacts(strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	const provider, old, colons, kms = `transformer_prefix="k8s:enc:aescbc:v1:"`, `transformer_prefix="old:"`, `transformer_prefix="a:b:"`,
		`resource="pods",transformer_prefix="k8s:enc:kms:v2:vault:"`
	before := facts(1.7e9+0.25, map[string]int{provider: 5, old: 5})
	counts := map[string]int{provider: 6, old: 5, colons: 1, kms: 1}
	for _, c := range []struct {
		started  float64
		resource string
		want     []config.Key
	}{
		{1.7e9 + 0.25, "secrets", []config.Key{{Provider: config.AESCBC, Name: "a:b"}}},
		{1.7e9 + 1.25, "", []config.Key{{Provider: config.AESCBC, Name: "a:b"}, {Provider: config.KMSv2, Name: "vault"}}},
		{1.7e9 + 0.26, "secrets", []config.Key{{Provider: config.AESCBC, Name: "a:b"}, {Provider: config.AESCBC, Name: "old"}}},
	} {
		if got := facts(c.started, counts).WritersSince(before, c.resource); fmt.Sprint(got) != fmt.Sprint(c.want) {
			t.Errorf("started at %f: got %v, want %v", c.started, got, c.want)
		}
	}
}
