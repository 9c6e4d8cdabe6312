package rotation

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func isSecretGet(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/secrets/")
}

func TestAListThatReachesEtcdIsNotTakenForTheReadBack(t *testing.T) {
	t.Parallel()
	// Without the cache, each list raises the counters as much as all the GETs do.
	c := rotatedWith(t, testplane.Options{ServerFlags: []string{"--watch-cache=false"}}, 30)
	p := c.throughProxy()
	var gets atomic.Int64
	p.set(func(w http.ResponseWriter, r *http.Request) bool {
		// This stands for a server that was not found, whose counters no one sees.
		if !isSecretGet(r) || gets.Add(1)%2 == 0 {
			return false
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata"}`)
		return true
	})
	c.run("reencrypt", "--wait=false").Exits(1, "counters show only 15").Lacks("Retired")

	gets.Store(0)
	p.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if isSecretGet(r) {
			gets.Add(1)
		}
		return false
	})
	c.run("reencrypt", "--wait=false").Exits(0, "Retired old")
	equal(t, "the GETs", gets.Load(), 30)
	c.finishedWith("new")
}
