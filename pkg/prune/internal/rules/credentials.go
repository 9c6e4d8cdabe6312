package rules

import (
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func judgeBootstrapToken(s *inventory.Secret, f *Facts) Finding {
	if s.Type != corev1.SecretTypeBootstrapToken || s.Namespace != metav1.NamespaceSystem {
		return Finding{}
	}
	values, read := f.Values[s]
	if !read {
		return Finding{Conclusion: NeedsValues}
	}
	expiry, err := time.Parse(time.RFC3339, string(values["expiration"]))
	switch {
	case err != nil:
		return Needed.because("a bootstrap token with no valid expiration")
	case f.Now.After(expiry):
		return Delete.because("a bootstrap token that expired at %s", Timestamp(expiry))
	}
	return Needed.because("a bootstrap token that is valid until %s", Timestamp(expiry))
}

// A node's password is stored before the node registers. k3s itself allows this long for that.
const timeToRegister = 10 * time.Minute

var nodePasswordName = regexp.MustCompile(`^(.+)\.node-password\.(?:k3s|rke2)$`)

func judgeNodePassword(s *inventory.Secret, f *Facts) Finding {
	if s.Namespace != metav1.NamespaceSystem {
		return Finding{}
	}
	match := nodePasswordName.FindStringSubmatch(s.Name)
	if match == nil {
		return Finding{}
	}
	node := inventory.Object{Kind: "Node", Name: match[1]}
	if f.Now.Sub(s.Created) <= timeToRegister {
		return Needed.because("%s has 10 minutes to register", node)
	}
	return f.deleteIfGone(nodes, node)
}

const accountToken Name = "service-account-token"

// recentUse is how long the API server's note of a token's last use shows that it is needed.
const recentUse = 30 * 24 * time.Hour

// judgeAccountToken never finds an orphan, since a token is made to be used from outside the cluster.
func judgeAccountToken(s *inventory.Secret, f *Facts) Finding {
	if s.Type != corev1.SecretTypeServiceAccountToken {
		return Finding{}
	}
	lastUsed := s.Labels["kubernetes.io/legacy-token-last-used"]
	if day, err := time.Parse(time.DateOnly, lastUsed); err == nil && f.Now.Sub(day) < recentUse {
		return Needed.because("a ServiceAccount token that was used on %s", lastUsed)
	}
	account := s.Annotations[corev1.ServiceAccountNameKey]
	for _, other := range f.Secrets.WithPrefix(s.Namespace, "") {
		if other != s && other.Type == s.Type && other.Annotations[corev1.ServiceAccountNameKey] == account {
			return Unproven.because("one of several tokens of ServiceAccount %s, though it may be used from outside "+
				"the cluster", account)
		}
	}
	return Finding{}
}
