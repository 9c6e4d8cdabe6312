package apiservers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

func scraped(t *testing.T, minor string, lines ...string) Facts {
	t.Helper()
	text := fmt.Sprintf("kubernetes_build_info{minor=%q} 1\nprocess_start_time_seconds 1000.25\n%s\n", minor,
		strings.Join(lines, "\n"))
	facts, err := parseFacts(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return facts
}

func TestServersThatStartedInTheSameInstantAreToldApart(t *testing.T) {
	timings := func(pods, nodes string) Facts {
		return scraped(t, "31", etcdLatency+`{type="pods"} `+pods, etcdLatency+`{type="nodes"} `+nodes)
	}
	first := timings("0.001234567", "0.007654321")
	if !first.SameProcess(timings("0.001234567", "0.9")) || first.SameProcess(timings("0.001234568", "0.007654322")) {
		t.Error("a process is not known by its timings")
	}
}

func TestReadsAreCountedByKey(t *testing.T) {
	read := func(resource, prefix, status string, count int) string {
		return fmt.Sprintf(`%s{resource=%q,status=%q,transformation_type="from_storage",transformer_prefix=%q} %d`,
			transformations, resource, status, prefix, count)
	}
	before := scraped(t, "34", read("secrets", "a:", "OK", 5), read("secrets", "k8s:enc:aescbc:v1:", "OK", 5))
	after := scraped(
		t,
		"34",
		read("secrets", "a:", "OK", 7),
		read("secrets", "k8s:enc:aescbc:v1:", "OK", 7),
		read("secrets", "identity", "OK", 1),
		read("secrets", "k8s:enc:kms:v2:vault:", "OK", 4),
		read("", "cached:", "OK", 9),
		read("secrets", "unknown", "unknown-non-grpc", 3),
	)
	want := map[config.Key]int{
		{Provider: config.AESCBC, Name: "a"}:    2,
		config.Plaintext:                        1,
		{Provider: config.KMSv2, Name: "vault"}: 4,
	}
	if got := after.ReadsSince(before, "secrets"); !maps.Equal(got, want) || after.MissesSince(before, "secrets") != 3 {
		t.Errorf("got %v and %d misses", got, after.MissesSince(before, "secrets"))
	}
}

func TestACallersDialerIsUsed(t *testing.T) {
	refused := errors.New("the caller's dialer")
	_, err := connect(
		t.Context(),
		&rest.Config{
			Host: "https://127.0.0.1:1",
			Dial: func(context.Context, string, string) (net.Conn, error) { return nil, refused },
		},
		false,
	)
	if !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyWhatListsFetchFromEtcdIsCounted(t *testing.T) {
	facts, err := parseFacts(strings.NewReader(
		listed + `{group="",resource="secrets",storage="etcd"} 5` + "\n" +
			listed + `{group="",resource="secrets",storage="watchcache"} 70` + "\n" +
			listed + `{group="example.test",resource="widgets"} 2` + "\n"))
	if err != nil || !maps.Equal(facts.Listed, map[string]int{"secrets": 5, "widgets.example.test": 2}) {
		t.Errorf("got %v: %v", facts.Listed, err)
	}
}
