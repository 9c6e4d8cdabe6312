package rotation

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestRidesOutAFlakyServer(t *testing.T) {
	t.Parallel()
	c := rotated(t, 300)
	var requests atomic.Int64
	var throttled sync.Map
	c.throughProxy().set(func(w http.ResponseWriter, r *http.Request) bool {
		if at, was := throttled.LoadAndDelete(r.URL.Path); was && time.Since(at.(time.Time)) < time.Second {
			t.Errorf("%s was retried before its Retry-After", r.URL.Path)
		}
		switch requests.Add(1) % 17 {
		case 3:
			if isSecretPatch(r) {
				throttled.Store(r.URL.Path, time.Now())
			}
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case 7:
			w.WriteHeader(http.StatusInternalServerError)
		case 11:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 14:
			panic(http.ErrAbortHandler)
		default:
			return false
		}
		return true
	})
	r := c.report(0, "reencrypt", "--chunk-size=25", "--wait=false")
	equal(t, "rewritten", r.Rewritten, 300)
	c.finishedWith("new")
}

func TestALastingOutageEndsTheRunAndARestartDoesNot(t *testing.T) {
	t.Parallel()
	c := rotated(t, 300)
	c.throughProxy().set(atPatch(100, c.Servers[0].Kill))
	r := c.report(1, "reencrypt", "--concurrency=4", "--wait-timeout=3s")
	if moved := c.storedKeys("secrets")["new"]; r.Rewritten < 90 || r.Rewritten > moved ||
		!strings.Contains(r.Error, "no request has succeeded") {
		t.Fatalf("with %d moved in etcd, the report is %+v", moved, r)
	}
	c.readsBackAfterRestart()

	// A starting server answers before it has read its roles, which only a user of RBAC notices.
	c.as("kubectl-secrets-rotate")
	moved := c.storedKeys("secrets")["new"]
	wait := harness.Background(t,
		harness.Command(t, c.kubeconfig, c.args("reencrypt", "--qps=40", "--wait=false", "-o", "json")...))
	harness.Eventually(t, func() error {
		if c.storedKeys("secrets")["new"] == moved {
			return errors.New("the pass has not resumed")
		}
		return nil
	})
	c.must(c.Restart(t.Context()))
	r = harness.JSON[report](wait().Exits(0))
	equal(t, "objects proven", r.Rewritten+r.Unchanged, 300)
	c.finishedWith("new")
}

func TestAnExpiredContinueToken(t *testing.T) {
	t.Parallel()
	// Without the watch cache, a continued list reads etcd at its first page's revision.
	c := rotatedWith(t, testplane.Options{ServerFlags: []string{"--watch-cache=false"}}, 100)
	var continued atomic.Int64
	c.throughProxy().set(func(w http.ResponseWriter, r *http.Request) bool {
		if !r.URL.Query().Has("continue") {
			return false
		}
		switch continued.Add(1) {
		case 3:
			written, err := c.Etcd.Put(r.Context(), "/elsewhere", "")
			if err == nil {
				_, err = c.Etcd.Compact(r.Context(), written.Header.Revision, clientv3.WithCompactPhysical())
			}
			if err != nil {
				t.Error(err)
			}
		case 7:
			w.WriteHeader(http.StatusGone) // As a server that offers no new token.
			return true
		}
		return false
	})
	r := c.report(0, "reencrypt", "--chunk-size=10", "--wait=false")
	equal(t, "the counts", [2]int{r.Total, r.Rewritten}, [2]int{100, 100})
	c.kubectl("", "get", "--raw=/metrics").Exits(0, `apiserver_request_total{code="410"`)
	c.finishedWith("new")
}

func TestSecretsChangeDuringThePass(t *testing.T) {
	t.Parallel()
	c := rotated(t, 300)
	// These are deleted at the last moment: after they were listed, before their patch arrives.
	c.throughProxy().set(func(_ http.ResponseWriter, r *http.Request) bool {
		for i := 10; i < 15; i++ {
			if namespace, name := testplane.SecretName(i); isSecretPatch(r) && strings.HasSuffix(r.URL.Path, name) {
				_ = c.Client.CoreV1().Secrets(namespace).Delete(r.Context(), name, metav1.DeleteOptions{})
			}
		}
		return false
	})
	churn, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	last := 0
	writers.Go(func() {
		for ; churn.Err() == nil; last++ {
			namespace, name := testplane.SecretName(0)
			patch := fmt.Appendf(nil, `{"stringData":{"count":"%d"}}`, last+1)
			_, err := c.Client.CoreV1().
				Secrets(namespace).
				Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
			if err == nil {
				_, err = c.Client.CoreV1().
					Secrets("default").
					Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "churn-"}}, metav1.CreateOptions{})
			}
			if err != nil {
				t.Error(err)
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	result := c.run("reencrypt", "--chunk-size=20", "--wait=false", "-o", "json")
	stop()
	writers.Wait()
	r := harness.JSON[report](result.Exits(0))
	equal(t, "deleted meanwhile", r.Deleted, 5)
	equal(t, "the total", r.Total, r.Rewritten+r.Unchanged+r.Deleted)

	c.remember()
	equal(t, "Secrets left", len(c.secrets), 300-5+last)
	equal(t, "the last update", string(c.secrets["team-0/secret-000000"].Data["count"]), strconv.Itoa(last))
	c.finishedWith("new")
}

// A value under the old key can turn up behind the list: from a restore into etcd, or a
// server that nothing announces.
func TestASecretUnderTheOldKeyAppearsAtTheEndOfThePass(t *testing.T) {
	t.Parallel()
	const secrets = 50
	c := rotated(t, secrets)
	namespace, name := testplane.SecretName(0)
	key := "/registry/secrets/" + namespace + "/" + name
	removed, err := c.Etcd.Delete(t.Context(), key, clientv3.WithPrevKV())
	c.must(err)
	c.must(c.Restart(t.Context()))
	c.throughProxy().set(atPatch(secrets-1, func() {
		if _, err := c.Etcd.Put(t.Context(), key, string(removed.PrevKvs[0].Value)); err != nil {
			t.Error(err)
		}
	}))
	r := c.report(0, "reencrypt", "--concurrency=1", "--wait=false")
	equal(t, "rewritten", r.Rewritten, secrets)
	c.finishedWith("new")
}

func TestWebhooks(t *testing.T) {
	t.Parallel()
	c := rotated(t, 40)
	var denying atomic.Bool
	var calls atomic.Int64
	webhook := c.serveTLS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil, `[{"op":"add","path":"/metadata/labels","value":{"touched":"%d"}}]`, calls.Add(1)),
		}
		if denying.Load() && review.Request.Namespace == "team-3" {
			review.Response = &admissionv1.AdmissionResponse{
				UID:    review.Request.UID,
				Result: &metav1.Status{Message: "team-3 is frozen\x1b[2J"},
			}
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	denying.Store(true)
	c.kubectl(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: meddler}
webhooks:
  - name: meddler.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: %q, caBundle: %s}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]
`, webhook.URL, base64.StdEncoding.EncodeToString(c.CA.CertPEM())), "apply", "-f", "-")
	harness.Eventually(t, func() error {
		c.kubectl("", "patch", "secret", "-n", "team-0", "secret-000000", "--dry-run=server", "-p", "{}")
		if calls.Load() == 0 {
			return fmt.Errorf("the webhook is not called")
		}
		return nil
	})

	c.refused(words("reencrypt"), "36 rewritten", "4 failed", "secret-000013", `team-3 is frozen\x1b[2J`)
	r := c.report(1, "reencrypt")
	equal(t, "the first failure", fmt.Sprint(r.Failed[0].Resource, r.Failed[0].Namespace, r.Failed[0].Name, r.Verified),
		"secretsteam-3secret-000003false")
	equal(t, "Secrets under the old key", c.storedKeys("secrets")["old"], 4)
	c.kubectl("", "get", "events", "-n", "kube-system").Exits(0, "SecretsUpdateError", "secrets/team-3/secret-000013")

	// It still changes every update, so no pass will ever find an object unchanged.
	denying.Store(false)
	equal(t, "rewritten", c.report(0, "reencrypt", "--wait=false").Rewritten, 40)
	for name, secret := range c.listSecrets() {
		equal(t, name, string(secret.Data["value"]), string(c.secrets[name].Data["value"]))
	}
	c.remember()
	c.finishedWith("new")
}

func TestASecretOutlivesItsNamespace(t *testing.T) {
	t.Parallel()
	c := rotated(t, 10)
	_, err := c.Etcd.Delete(t.Context(), "/registry/namespaces/team-4")
	c.must(err)
	namespace, name := testplane.SecretName(4)
	harness.Eventually(t, func() error {
		dryRun := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := c.Client.CoreV1().
			Secrets(namespace).
			Patch(t.Context(), name, types.MergePatchType, []byte("{}"), dryRun)
		if !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("admission has not noticed that the namespace is gone"), err)
		}
		return nil
	})
	c.refused(words("reencrypt"), "0 deleted meanwhile, 1 failed", "kubectl create namespace team-4")

	c.kubectl("", "create", "namespace", "team-4")
	c.run("reencrypt", "--wait=false").Exits(0, "1 rewritten")
	c.finishedWith("new")
}

func TestAnUndecryptableSecret(t *testing.T) {
	t.Parallel()
	c := rotated(t, 10)
	const path = "/registry/secrets/team-5/secret-000005"
	stored, err := c.Etcd.Get(t.Context(), path)
	c.must(err)
	underOld := string(stored.Kvs[0].Value)
	_, err = c.Etcd.Put(t.Context(), path, strings.Replace(underOld, ":old:", ":lost:", 1))
	c.must(err)

	c.refused(words("reencrypt"), "secret-000005", "restore that key")
	c.run(append(words("status --check"), c.WithEtcd()...)...).Exits(1, "1 secrets under lost (aescbc)")
	equal(t, "Secrets under the lost key", c.storedKeys("secrets")["lost"], 1)

	// The recovery runbook: put the key back, restart, and finish.
	restored := strings.Replace(string(testplane.EncryptionConfig("new", "old", "lost")), testplane.KeyBytes("lost"),
		testplane.KeyBytes("old"), 1)
	c.load([]byte(restored))
	c.run("reencrypt", "--wait=false").Exits(0, "Retired old, lost")
	c.finishedWith("new")
}

func TestEtcdRunsOutOfSpace(t *testing.T) {
	t.Parallel()
	c := rotatedWith(t, testplane.Options{EtcdFlags: []string{"--quota-backend-bytes=18000000"}}, 0)
	c.must(testplane.Each(t.Context(), 200, func(ctx context.Context, i int) error {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("large-", i)},
			Data:       map[string][]byte{"v": make([]byte, 45_000)},
		}
		return c.StoreSecret(ctx, "old", secret)
	}))
	c.remember()
	// etcd checks its quota against what it has committed, ten times a second.
	c.refused(words("reencrypt --qps=100"), "etcd is out of space", "etcdctl compact")
	c.refused(words("reencrypt"), "etcd is out of space")
	left := c.storedKeys("secrets")["old"]

	latest, err := c.Etcd.Get(t.Context(), "revision")
	c.must(err)
	_, err = c.Etcd.Compact(t.Context(), latest.Header.Revision, clientv3.WithCompactPhysical())
	c.must(err)
	_, err = c.Etcd.Defragment(t.Context(), c.EtcdURL)
	c.must(err)
	_, err = c.Etcd.AlarmDisarm(t.Context(), &clientv3.AlarmMember{})
	c.must(err)
	c.must(c.Restart(t.Context()))
	equal(t, "rewritten on resuming", c.report(0, "reencrypt", "--wait=false").Rewritten, left)
	c.finishedWith("new")
}

func TestAServerGoesBackToTheOldKeyDuringThePass(t *testing.T) {
	t.Parallel()
	c := rotated(t, 20)
	var once sync.Once
	c.throughProxy().set(func(_ http.ResponseWriter, r *http.Request) bool {
		if isSecretPatch(r) {
			// Its file is the right one again by the time that we look; what it loaded is not.
			once.Do(func() {
				c.load(testplane.EncryptionConfig("old", "new"))
				c.write(testplane.EncryptionConfig("new", "old"))
			})
		}
		return false
	})
	c.refused(words("reencrypt --wait-timeout=5s"), "20 unchanged", "still write with the config's key")
	c.allUnder("old")
	c.readsBack()
}
