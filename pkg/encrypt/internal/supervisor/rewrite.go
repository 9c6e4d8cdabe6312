package supervisor

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

// slowestRewrite is a fifth of the slowest release's rate, in Secrets a second.
const slowestRewrite = 1

// rewrite follows the supervisor's own rewrite by its API server's count of Secret PUTs, of which
// it makes one for each Secret. Other clients add to that count, so a trickle is no
// progress, and neither is a rise far beyond the number of Secrets.
type rewrite struct {
	// done of total is an estimate, for display.
	done, total int
	// moved is when it last showed progress.
	moved time.Time

	counting       bool
	count, atMoved int
	risen          int
}

// newRewrite starts to follow a rewrite over total Secrets.
func newRewrite(total int, now time.Time) rewrite { return rewrite{total: total, moved: now} }

// seeing returns the rewrite after a reading of the count.
func (r rewrite) seeing(count int, now time.Time) rewrite {
	// A count that falls belongs to a server that has restarted.
	if r.counting && count > r.count {
		r.risen += count - r.count
	}
	r.counting, r.count, r.done = true, count, min(r.risen, r.total)
	// Secrets may have been added since they were counted.
	limit := 2*r.total + 100
	if rise := min(r.risen, limit) - r.atMoved; rise > 0 && float64(rise) >= slowestRewrite*now.Sub(r.moved).Seconds() {
		r.moved, r.atMoved = now, r.atMoved+rise
	}
	return r
}

// failures are the Events that say why a rewrite failed, by name. Their absence says nothing:
// after 25 Events, the supervisor sends one every five minutes.
type failures map[string]corev1.Event

// readFailures asks by reason, since the Events' source differs between releases.
func readFailures(ctx context.Context, clients *kube.Clients) (failures, error) {
	list, err := clients.Core.Events(metav1.NamespaceDefault).
		List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Node,reason=SecretsUpdateError"})
	if err != nil {
		return nil, err
	}
	found := failures{}
	for _, event := range list.Items {
		found[event.Name] = event
	}
	return found, nil
}

// since returns the message of a failure that is new or has been repeated.
func (f failures) since(earlier failures) (string, bool) {
	for name, event := range f {
		if earlier[name].ResourceVersion != event.ResourceVersion {
			return event.Message, true
		}
	}
	return "", false
}
