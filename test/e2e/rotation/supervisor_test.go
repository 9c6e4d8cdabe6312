package rotation

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/testplane"
)

const supervisorPassword = "supervisor-password"

// supervisor stands in for k3s or RKE2 on the first server, in front of real API servers.
// Like them it keeps the master config, hands it to another server only when that
// restarts, answers failures opaquely, and drops the last key without looking at what the
// API servers have loaded.
type supervisor struct {
	c                  *cluster
	program, tokenFile string
	// slowReply delays the reply to a request, but not the work.
	slowReply, failPass, stallPass atomic.Bool
	sawToken                       atomic.Int64

	mu sync.Mutex
	// keys and stage are the datastore's; shown has each node's annotation.
	keys  []string
	stage string
	shown map[string]string
}

func supervisorConfig(keys []string) []byte {
	var listed []string
	for _, name := range keys {
		listed = append(listed, fmt.Sprintf(`{"name":%q,"secret":%q}`, name, testplane.KeyBytes(name)))
	}
	return fmt.Appendf(nil, `{"kind":"EncryptionConfiguration","apiVersion":"apiserver.config.k8s.io/v1","resources":[{"resources":["secrets"],`+
		`"providers":[{"aescbc":{"keys":[%s]}},{"identity":{}}]}]}`, strings.Join(listed, ","))
}

func nodeName(i int) string { return fmt.Sprint("cp", i+1) }

func (c *cluster) underSupervisor(program string) *supervisor {
	c.t.Helper()
	s := &supervisor{c: c, program: program, keys: []string{"old"}, stage: "start", shown: map[string]string{}}
	for i, server := range c.Servers {
		c.addNode(nodeName(i), controlPlane, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: server.IP})
		c.must(s.publish(i, s.stage))
	}
	c.locations = []string{program + "://" + c.serveTLS(s).Listener.Addr().String()}
	s.tokenFile = filepath.Join(c.t.TempDir(), "token")
	c.must(os.WriteFile(s.tokenFile, fmt.Appendf(nil, "K10%x::server:%s\r\n", sha256.Sum256(c.CA.CertPEM()), supervisorPassword), 0o600))
	return s
}

// publish gives a node the datastore's file and annotates it.
func (s *supervisor) publish(node int, stage string) error {
	config := supervisorConfig(s.keys)
	if err := os.WriteFile(s.c.Servers[node].EncryptionConfigPath, config, 0o600); err != nil {
		return err
	}
	return s.annotate(node, fmt.Sprintf("%s-%x", stage, sha256.Sum256(config)))
}

func (s *supervisor) annotate(node int, value string) error {
	s.shown[nodeName(node)] = value
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"%s.io/encryption-config-hash":%q}}}`, s.program, value)
	_, err := s.c.Client.CoreV1().Nodes().Patch(s.c.t.Context(), nodeName(node), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (s *supervisor) restart(host, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, server := range s.c.Servers {
		if nodeName(i) == host {
			if err := s.publish(i, s.stage); err != nil {
				return err
			}
			return server.Restart(s.c.t.Context())
		}
	}
	return nil // An etcd-only node.
}

func (s *supervisor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, password, authenticated := r.BasicAuth()
	if authenticated {
		s.sawToken.Add(1)
	}
	switch route := r.Method + " " + strings.TrimPrefix(r.URL.Path, "/v1-"+s.program); {
	case route == "GET /cacerts":
		_, _ = w.Write(s.c.CA.CertPEM())
	case user != "server" || password != supervisorPassword:
		w.WriteHeader(http.StatusUnauthorized)
	case route == "GET /encrypt/status":
		s.serveStatus(w)
	case route == "PUT /encrypt/config":
		var request struct {
			Stage       string
			Force, Skip bool
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.Force || request.Skip || s.begin(request.Stage) != nil {
			s.c.t.Errorf("the supervisor had to refuse %+v", request)
			http.Error(w, `{"kind":"Status","status":"Failure","message":"secret-encrypt error ID 12345","code":400}`, http.StatusBadRequest)
		} else if s.slowReply.Load() {
			<-r.Context().Done()
		}
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func (s *supervisor) agreed() bool {
	for _, value := range s.shown {
		if value != s.shown["cp1"] {
			return false
		}
	}
	return true
}

func (s *supervisor) serveStatus(w http.ResponseWriter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := struct {
		Stage        string   `json:"stage"`
		ActiveKey    string   `json:"activekey"`
		Enable       bool     `json:"enable"`
		HashMatch    bool     `json:"hashmatch,omitempty"`
		InactiveKeys []string `json:"inactivekeys,omitempty"`
	}{Stage: strings.Split(s.shown["cp1"], "-")[0], ActiveKey: "AES-CBC " + s.keys[0], Enable: true, HashMatch: s.agreed()}
	for _, name := range s.keys[1:] {
		reply.InactiveKeys = append(reply.InactiveKeys, "AES-CBC "+name)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *supervisor) begin(stage string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	needs := map[string][]string{"prepare": {"start", "reencrypt_finished"}, "rotate": {"prepare"}, "reencrypt_active": {"rotate"}}
	if !s.agreed() || !slices.Contains(needs[stage], strings.Split(s.shown["cp1"], "-")[0]) {
		return os.ErrInvalid
	}
	switch last := len(s.keys) - 1; stage {
	case "prepare":
		s.keys, s.stage = append(s.keys, "aescbckey-"+time.Now().UTC().Format(time.RFC3339)), stage
	case "rotate":
		s.keys, s.stage = slices.Concat(s.keys[last:], s.keys[:last]), stage
	default:
		go s.serialPass(s.c.t.Context())
		return s.annotate(0, strings.Replace(s.shown["cp1"], "rotate", stage, 1))
	}
	return s.publish(0, stage)
}

func (s *supervisor) serialPass(ctx context.Context) {
	if s.stallPass.Load() {
		return
	}
	secrets := s.c.Client.CoreV1().Secrets
	list, err := secrets("").List(ctx, metav1.ListOptions{})
	for i := 0; err == nil && i < len(list.Items); i++ {
		if _, err = secrets(list.Items[i].Namespace).Update(ctx, &list.Items[i], metav1.UpdateOptions{}); s.failPass.Load() {
			err = os.ErrPermission
		}
		if i%50 == 0 {
			s.emit(ctx, "SecretsProgress", fmt.Sprintf("reencrypted %d secrets", i))
		}
	}
	if err != nil {
		s.emit(ctx, "SecretsUpdateError", "failed to update secret: "+err.Error())
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys, s.stage = s.keys[:len(s.keys)-1], "reencrypt_finished"
	_ = s.publish(0, s.stage)
}

func (s *supervisor) emit(ctx context.Context, reason, message string) {
	_, _ = s.c.Client.CoreV1().Events("default").Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "cp1-"}, InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: "cp1"},
		Source: corev1.EventSource{Component: "secrets-reencrypt"}, Reason: reason, Message: message, LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
}
