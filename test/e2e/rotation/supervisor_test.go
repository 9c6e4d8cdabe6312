//go:build system

package rotation

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const supervisorPassword = "supervisor-password"

// supervisor stands in for k3s or RKE2 on the server cp1, in front of real API servers. Where
// releases differ it is the least forgiving one: a server gets the config only when it starts,
// from the disk of the one that it joined through, and exits if its own is newer. It answers
// failures opaquely, and drops the last key without looking at what the API servers have loaded.
type supervisor struct {
	c                *cluster
	program, dataDir string
	// slowReply delays the reply to a request, but not the work.
	slowReply, failPass, stallPass atomic.Bool
	// pause is the time that its own pass takes over each Secret, in nanoseconds.
	pause    atomic.Int64
	sawToken atomic.Int64

	mu        sync.Mutex
	datastore keyFiles
	nodes     map[string]*serverNode
	// unready is the number of status requests that will fail, as they do just after a start.
	unready int
}

// keyFiles are the config and the stage. version stands for their time.
type keyFiles struct {
	keys    []string
	stage   string
	version int
}

type serverNode struct {
	// server is nil on an etcd-only node.
	server    *testplane.Server
	joinedVia string
	disk      keyFiles
	// shown is its annotation.
	shown string
}

func supervisorConfig(keys []string) []byte {
	var listed []string
	for _, name := range keys {
		listed = append(listed, fmt.Sprintf(`{"name":%q,"secret":%q}`, name, testplane.KeyBytes(name)))
	}
	return fmt.Appendf(
		nil,
		`{"kind":"EncryptionConfiguration","apiVersion":"apiserver.config.k8s.io/v1","resources":[{"resources":["secrets"],`+
			`"providers":[{"aescbc":{"keys":[%s]}},{"identity":{}}]}]}`,
		strings.Join(listed, ","),
	)
}

func nodeName(i int) string { return fmt.Sprint("cp", i+1) }

// underSupervisor takes the nodes' names in order, each having joined through the one before.
// Those that are no API server's are etcd-only.
func (c *cluster) underSupervisor(program string, names ...string) *supervisor {
	c.t.Helper()
	s := &supervisor{
		c: c, program: program, dataDir: c.t.TempDir(),
		datastore: keyFiles{keys: []string{"old"}, stage: "start"}, nodes: map[string]*serverNode{},
	}
	front := c.serveTLS(s).Listener.Addr().String()
	servers := map[string]*testplane.Server{}
	for i, server := range c.Servers {
		servers[nodeName(i)] = server
	}
	for i, name := range names {
		node, args := &serverNode{server: servers[name]}, []string{"server", "--data-dir", s.dataDir}
		s.nodes[name] = node
		if i > 0 {
			node.joinedVia = names[i-1]
			args = append(args, "--server", "https://"+node.joinedVia+":6443")
		}
		if node.server == nil {
			c.addNode(name, map[string]string{"node-role.kubernetes.io/etcd": "true"})
		} else {
			c.addNode(name, controlPlane, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: node.server.IP})
		}
		listed, err := json.Marshal(append(args, "--supervisor-port", front[strings.LastIndex(front, ":")+1:]))
		c.must(err)
		c.must(s.annotate(name, "node-args", string(listed)))
		c.must(s.publish(name, s.datastore))
	}
	c.locations = []string{program + "://" + front}
	c.must(os.Mkdir(filepath.Dir(s.tokenFile()), 0o700))
	c.must(
		os.WriteFile(s.tokenFile(),
			fmt.Appendf(nil, "K10%x::server:%s\r\n", sha256.Sum256(c.CA.CertPEM()), supervisorPassword), 0o600),
	)
	return s
}

func (s *supervisor) tokenFile() string { return filepath.Join(s.dataDir, "server", "token") }

// publish puts files on a node's disk, and shows them in its annotation.
func (s *supervisor) publish(name string, files keyFiles) error {
	if err := s.write(name, files); err != nil || s.nodes[name].server == nil {
		return err
	}
	return s.show(name, files.stage)
}

func (s *supervisor) write(name string, files keyFiles) error {
	node := s.nodes[name]
	node.disk = files
	if node.server == nil {
		return nil
	}
	path := node.server.EncryptionConfigPath
	if err := os.WriteFile(path+".new", supervisorConfig(files.keys), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (s *supervisor) show(name, stage string) error {
	node := s.nodes[name]
	node.shown = fmt.Sprintf("%s-%x", stage, sha256.Sum256(supervisorConfig(node.disk.keys)))
	return s.annotate(name, "encryption-config-hash", node.shown)
}

func (s *supervisor) annotate(name, annotation, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"%s.io/%s":%q}}}`, s.program, annotation, value)
	_, err := s.c.Client.CoreV1().
		Nodes().
		Patch(s.c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (s *supervisor) restart(name, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	node, source := s.nodes[name], s.datastore
	if node.joinedVia != "" {
		source = s.nodes[node.joinedVia].disk
	}
	if node.disk.version > source.version {
		s.c.t.Errorf("%s was restarted with a config that is newer than its source's, so it exits", name)
		return os.ErrInvalid
	}
	if err := s.publish(name, source); err != nil || node.server == nil {
		return err
	}
	if name == "cp1" {
		s.unready = 2
	}
	return node.server.Restart(s.c.t.Context())
}
