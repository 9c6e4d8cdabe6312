//go:build system

package rotation

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const opaqueFailure = `{"kind":"Status","status":"Failure","message":"secret-encrypt error ID 12345"}`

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
		switch {
		case json.NewDecoder(r.Body).Decode(&request) != nil || request.Force || request.Skip || s.begin(request.Stage) != nil:
			s.c.t.Errorf("the supervisor had to refuse %+v", request)
			http.Error(w, opaqueFailure, http.StatusBadRequest)
		case request.Stage == "reencrypt_active":
			s.rewriteWithin(w, r)
		case s.slowReply.Load():
			<-r.Context().Done()
		}
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// rewriteWithin replies only at the end of the rewrite, which outlives a client that gives up.
func (s *supervisor) rewriteWithin(w http.ResponseWriter, r *http.Request) {
	ended := make(chan error, 1)
	if !s.stallPass.Load() {
		go func() { ended <- s.serialPass(s.c.t.Context()) }()
	}
	select {
	case <-r.Context().Done():
	case err := <-ended:
		if err != nil {
			http.Error(w, opaqueFailure, http.StatusBadRequest)
		}
	}
}

func (s *supervisor) agreed() bool {
	for _, node := range s.nodes {
		if node.server != nil && node.shown != s.nodes["cp1"].shown {
			return false
		}
	}
	return true
}

func (s *supervisor) stage() string { return strings.Split(s.nodes["cp1"].shown, "-")[0] }

func (s *supervisor) serveStatus(w http.ResponseWriter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unready > 0 {
		s.unready--
		http.Error(w, opaqueFailure, http.StatusInternalServerError)
		return
	}
	keys := s.nodes["cp1"].disk.keys
	reply := struct {
		Stage        string   `json:"stage"`
		ActiveKey    string   `json:"activekey"`
		Enable       bool     `json:"enable"`
		HashMatch    bool     `json:"hashmatch,omitempty"`
		InactiveKeys []string `json:"inactivekeys,omitempty"`
	}{Stage: s.stage(), ActiveKey: "AES-CBC " + keys[0], Enable: true, HashMatch: s.agreed()}
	for _, name := range keys[1:] {
		reply.InactiveKeys = append(reply.InactiveKeys, "AES-CBC "+name)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *supervisor) setUnready(requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unready = requests
}

func newSupervisorKey() string { return "aescbckey-" + time.Now().UTC().Format(time.RFC3339) }

func (s *supervisor) begin(stage string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	needs := map[string][]string{
		"prepare":          {"start", "reencrypt_finished"},
		"rotate":           {"prepare"},
		"reencrypt_active": {"rotate"},
	}
	if !s.agreed() || !slices.Contains(needs[stage], s.stage()) {
		return os.ErrInvalid
	}
	keys := s.nodes["cp1"].disk.keys
	switch last := len(keys) - 1; stage {
	case "prepare":
		return s.save(stage, append(slices.Clone(keys), newSupervisorKey()))
	case "rotate":
		return s.save(stage, slices.Concat(keys[last:], keys[:last]))
	}
	return s.show("cp1", stage)
}

func (s *supervisor) save(stage string, keys []string) error {
	s.datastore = keyFiles{keys: keys, stage: stage, version: s.nodes["cp1"].disk.version + 1}
	return s.publish("cp1", s.datastore)
}

// beginOwnRotation goes as far as the supervisor's rotate-keys does before it saves anything.
func (s *supervisor) beginOwnRotation() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.show("cp1", "reencrypt_active"); err != nil {
		return err
	}
	files := s.nodes["cp1"].disk
	return s.write(
		"cp1",
		keyFiles{
			keys:    append([]string{newSupervisorKey()}, files.keys...),
			stage:   files.stage,
			version: files.version + 1,
		},
	)
}

// serialPass sends no Events of its progress, like a real one that is past its first 1,250 Secrets.
func (s *supervisor) serialPass(ctx context.Context) error {
	secrets := s.c.Servers[0].Client.CoreV1().Secrets
	list, err := secrets("").List(ctx, metav1.ListOptions{})
	for i := 0; err == nil && i < len(list.Items); i++ {
		_, err = secrets(list.Items[i].Namespace).Update(ctx, &list.Items[i], metav1.UpdateOptions{})
		if s.failPass.Load() {
			err = os.ErrPermission
		}
		time.Sleep(time.Duration(s.pause.Load()))
	}
	if err != nil {
		_, _ = s.c.Client.CoreV1().Events("default").Create(ctx, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{
				GenerateName: "cp1-",
			},
			InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: "cp1"},
			Source:         corev1.EventSource{Component: "reencrypt-controller"},
			Type:           corev1.EventTypeWarning,
			Reason:         "SecretsUpdateError",
			Message:        fmt.Sprint("failed to update secret: ", err),
			LastTimestamp:  metav1.Now(),
		}, metav1.CreateOptions{})
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := s.nodes["cp1"].disk.keys
	return s.save("reencrypt_finished", keys[:len(keys)-1])
}
