package supervisor

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/apiservers"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/lock"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/rotation"
)

// nodesOf reads "ANNOTATION FLAGS...; ..." as k3s's Nodes n1, n2... at 10.0.0.1, 10.0.0.2...
// "etcd" is an etcd-only node, and the flags "silent" and "K3S_URL=..." stand for themselves.
func nodesOf(text string) Nodes {
	var nodes Nodes
	for i, line := range strings.Split(text, ";") {
		words := strings.Fields(line)
		args, _ := json.Marshal(append([]string{"server"}, words[1:]...))
		item := corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name:        fmt.Sprint("n", i+1),
			Annotations: map[string]string{"k3s.io/encryption-config-hash": words[0], "k3s.io/node-args": string(args)},
		}}
		item.Status.Addresses = []corev1.NodeAddress{
			{
				Type:    corev1.NodeExternalIP,
				Address: fmt.Sprint("192.0.2.", i+1),
			},
			{Type: corev1.NodeInternalIP, Address: fmt.Sprint("10.0.0.", i+1)},
		}
		if words[0] != "etcd" {
			item.Labels = map[string]string{apiservers.ControlPlaneLabel: "true"}
		}
		if _, server, found := strings.Cut(line, "K3S_URL="); found {
			item.Annotations["k3s.io/node-env"] = fmt.Sprintf(`{"K3S_URL":%q}`, server)
		}
		if strings.Contains(line, "silent") {
			item.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}
		nodes = append(nodes, nodeOf(item))
	}
	return nodes.inJoinOrder()
}

// says demands that err and its hints hold the text, or that there is no error for none.
func says(t *testing.T, name string, err error, text string) {
	t.Helper()
	if got := fmt.Sprint(err, problem.Hints(err)); (err == nil) != (text == "") || !strings.Contains(got, text) {
		t.Errorf("%s: got %s, want %q", name, got, text)
	}
}

func TestRestartOrder(t *testing.T) {
	for nodes, want := range map[string]string{
		"etcd; start-a; start-a":                     "",
		"etcd; start-a; prepare-b":                   "n1 n2",
		"etcd; reencrypt_finished-a; prepare-b":      "n1 n2",
		"etcd; rotate-c; prepare-b; prepare-b":       "n1 n3 n4",
		"etcd; rotate-c; reencrypt_finished-d; none": "n1 n2",
		// The supervisor's own rewrite.
		"etcd; rotate-c; reencrypt_active-c": "",
		"start-a; reencrypt_active-a":        "",
		"start-a; reencrypt_request-x":       "",
		// A tie.
		"etcd; prepare-b; prepare-c":                                       "n1 n2 n3",
		"reencrypt_finished-a; reencrypt_finished-b; reencrypt_finished-a": "n1 n2 n3",
		// The order of joining.
		"start-a --server https://10.0.0.3:6443; prepare-b -s https://10.0.0.3:6443; start-a":                     "n3 n1",
		"start-a K3S_URL=https://lb:6443; start-a --cluster-init; prepare-b --server https://lb:6443":             "n2 n1",
		"start-a --server https://n2.example:6443; start-a --server https://n3:6443; prepare-b":                   "n2 n1",
		"etcd --server https://10.0.0.2:6443; start-a; prepare-b --server https://10.0.0.2:6443":                  "n2 n1",
		"start-a --server https://n2:6443; start-a --server https://n2:6443; prepare-b --server https://n2:6443":  "n2 n1",
		"start-a --server https://n2:6443; start-a --server https://n1:6443; prepare-b --server https://lb:6443 ": "n1 n2",
	} {
		ahead, _ := nodesOf(nodes).Ahead()
		if got := strings.Join(nodesOf(nodes).RestartOrder(ahead), " "); got != want {
			t.Errorf("%s: got %q, want %q", nodes, got, want)
		}
	}
}

func TestEtcdOnlyNodesBesideALoneServerAreUnwatched(t *testing.T) {
	for nodes, want := range map[string]string{"etcd; etcd; rotate-a": "n1 n2", "etcd; rotate-a; rotate-a": "", "rotate-a": ""} {
		if got := strings.Join(nodesOf(nodes).unwatched(), " "); got != want {
			t.Errorf("%s: got %q, want %q", nodes, got, want)
		}
	}
}

func TestARewriteThatWeDidNotAskForIsRefused(t *testing.T) {
	const file = "/var/lib/rancher/k3s/server/cred/encryption-config.json"
	for _, c := range []struct {
		nodes string
		asked config.Hash
		want  string
	}{
		{"rotate-c; rotate-c", "", ""},
		{"rotate-c; reencrypt_active-c", "sha256:c", ""},
		{"reencrypt_active-a", "", file},
		{"start-a; reencrypt_active-a", "", "only in one file on n2"},
		{"reencrypt_active-d", "sha256:c", "do not restart"},
		{"reencrypt_request-x --data-dir /srv/k3s", "sha256:c", "/srv/k3s/server/cred/encryption-config.json"},
	} {
		says(t, c.nodes, nodesOf(c.nodes).CheckRewrite(lock.Journal{Stage: config.StageFinished, From: c.asked}),
			c.want)
	}
}

func TestOnlyTheServerWithTheNewestConfigIsAsked(t *testing.T) {
	for _, c := range []struct {
		nodes string
		stage config.Stage
		want  string
	}{
		{"prepare-b; start-a", config.StagePrepare, ""},
		{"start-a; prepare-b", config.StageStart, "restart k3s on n1; or pass --encryption-config k3s://10.0.0.2:6443"},
		{"rotate-b; reencrypt_active-b", config.StageRotate, "[pass --encryption-config k3s://10.0.0.2:6443"},
		{"reencrypt_finished-a -s https://n2; reencrypt_finished-b", config.StageFinished, "on all of them, one at a time, so that each takes the datastore's config: n2, then n1"},
		{"none", config.StageStart, "belong to the same cluster"},
	} {
		hash, err := nodesOf(c.nodes).current(Address{k3s, "10.0.0.1:6443"}, c.stage)
		says(t, c.nodes, err, c.want)
		if err == nil && hash != "sha256:b" || err != nil && !problem.IsRefusal(err) {
			t.Errorf("%s: got %q, %v", c.nodes, hash, err)
		}
	}
	says(t, "etcd-only", nodesOf("etcd; start-a").checkServes(Address{k3s, "10.0.0.1:6443"}), "k3s://10.0.0.2:6443")
	says(t, "a server", nodesOf("etcd; start-a").checkServes(Address{k3s, "10.0.0.2:6443"}), "")
}

func TestADeadServerCountsUntilItsNodeIsDeleted(t *testing.T) {
	for _, c := range []struct{ nodes, ignored, want string }{
		{"start-a; start-a", "n2", "kubectl --kubeconfig /etc/rancher/k3s/k3s.yaml delete node n2"},
		{"start-a; start-a", "10.0.0.2", "kubectl --kubeconfig /etc/rancher/k3s/k3s.yaml delete node n2"},
		{"start-a; start-a silent", "apiserver-abc", "kubectl --kubeconfig /etc/rancher/k3s/k3s.yaml delete node n2"},
		{"start-a; start-a silent", "", ""},
		{"start-a", "n2", ""},
		{"start-a; etcd silent", "n2", ""},
	} {
		says(t, c.nodes+" without "+c.ignored, nodesOf(c.nodes).checkIgnored(strings.Fields(c.ignored)), c.want)
	}
}

func TestLocate(t *testing.T) {
	for _, c := range []struct{ nodes, kubeconfig, want string }{
		{"start-a", "https://127.0.0.1:41234", "k3s://127.0.0.1:41234"},
		{"none", "https://k3s.example", "k3s://k3s.example:443"},
		{"start-a --supervisor-port 9345", "https://k3s.example:6443", "k3s://k3s.example:9345"},
		{"start-a --https-listen-port 7443", "https://rancher.example/k8s/clusters/c-1", "k3s://10.0.0.1:7443"},
		{"start-a; start-a", "https://192.0.2.2:6443", "k3s://192.0.2.2:6443"},
		{"start-a -s https://n2; start-a", "https://lb.example:6443", "k3s://10.0.0.2:6443"},
		{"start-a; prepare-b", "https://10.0.0.1:6443", "k3s://10.0.0.2:6443"},
		{"etcd; start-a silent; start-a", "https://127.0.0.1:6443", "k3s://10.0.0.3:6443"},
	} {
		if address, err := nodesOf(c.nodes).locate(c.kubeconfig); err != nil || address.String() != c.want {
			t.Errorf("%+v: got %s, %v", c, address, err)
		}
	}
	if address, _ := (Nodes{{Name: "n1", program: rke2}}).locate(
		"https://[::1]:6443"); address.String() != "rke2://[::1]:9345" {
		t.Errorf("RKE2 is at %s", address)
	}
	_, err := (Nodes{{Name: "kubeadm"}}).locate("https://127.0.0.1")
	says(t, "another distribution", err, "no Node shows")
}

func TestAStaleHashIsToldFromAServerThatLags(t *testing.T) {
	keys := []config.Key{
		{Provider: config.AESCBC, Name: "new"},
		{Provider: config.AESCBC, Name: "old"},
		config.Plaintext,
	}
	for _, c := range []struct {
		nodes, loaded, ourEdit string
		keys                   []config.Key
		want                   string
	}{
		{"start-a; start-a", "b b", "", keys, "k3s secrets-encrypt prepare --force"},
		{"reencrypt_finished-a", "b", "", keys, "no restart helps"},
		{"start-a; start-a", "a a", "", keys, ""},
		// The server with the older file must never save its keys over the datastore's.
		{"start-a; start-a", "b a", "", keys, ""},
		{"start-a; start-a", "b down", "", keys, ""},
		{"prepare-a", "b", "", keys, ""},
		{"reencrypt_finished-a", "b", "sha256:a", keys, ""},
		{"reencrypt_finished-a", "b", "", keys[1:], ""},
	} {
		var survey apiservers.Survey
		for hash := range strings.FieldsSeq(c.loaded) {
			server := apiservers.Server{Presence: apiservers.Reached}
			server.Hash = config.Hash("sha256:" + hash)
			if hash == "down" {
				server.Presence = apiservers.Down
			}
			survey.Servers = append(survey.Servers, server)
		}
		nodes := nodesOf(c.nodes)
		current := rotation.Version{Stage: nodes[0].Stage, Layout: config.Layout{{Keys: c.keys}}}
		var err error
		if nodes.mayBeStale(current, lock.Journal{To: config.Hash(c.ourEdit)}) {
			err = nodes.checkPublished(survey)
		}
		says(t, fmt.Sprint(c), err, c.want)
	}
}
