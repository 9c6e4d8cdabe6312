// Package gce reads what ingress-gce, the Ingress controller of GKE, has programmed,
// and makes it sync. It watches no Secrets, but syncs on any update of an Ingress.
package gce

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

const (
	programmedAnnotation = "ingress.kubernetes.io/ssl-cert"
	nudgeAnnotation      = "kubectl-secrets.io/sync-requested-at"
	maxChainLength       = 5
)

// The controller's two ways to name a certificate. Both end its hash before any truncation.
var certificateName = regexp.MustCompile(
	`^(?:k8s2-cr-[0-9a-z]{8}-[0-9a-z]{16}-([0-9a-f]{16})|k8s-ssl-[0-9a-f]{16}-([0-9a-f]{16})(?:--.*)?)$`)

// Manages reports whether ingress-gce has the Ingress, which may be nil. The class decides,
// since the status annotations stay when an Ingress moves to another controller. Without
// one, any controller may have claimed it, and only its marks tell.
func Manages(ingress *networkingv1.Ingress) bool {
	if ingress == nil {
		return false
	}
	// ingress-gce reads the annotation alone, and leaves whatever has only the field.
	class := ingress.Annotations["kubernetes.io/ingress.class"]
	if class != "" || ingress.Spec.IngressClassName != nil {
		return slices.Contains([]string{"gce", "gce-internal", "gce-regional-external"}, class)
	}
	return strings.Contains(strings.Join(ingress.Finalizers, " "), "networking.gke.io/ingress-finalizer") ||
		ingress.Annotations[programmedAnnotation] != "" || ingress.Annotations["ingress.kubernetes.io/url-map"] != ""
}

// Hash is the part of a certificate's name that comes from the digest of tls.crt's raw bytes.
func Hash(digest [sha256.Size]byte) string { return hex.EncodeToString(digest[:8]) }

// Programmed reports whether the last successful sync put that tls.crt on the load balancer.
func Programmed(ingress *networkingv1.Ingress, digest [sha256.Size]byte) bool {
	return slices.Contains(hashes(ingress.Annotations[programmedAnnotation]), Hash(digest))
}

func hashes(names string) (found []string) {
	for name := range strings.SplitSeq(names, ",") {
		if match := certificateName.FindStringSubmatch(strings.TrimSpace(name)); match != nil {
			found = append(found, match[1]+match[2])
		}
	}
	return found
}

// Shadowing describes certificates that the load balancer may serve instead of a Secret's.
func Shadowing(ingress *networkingv1.Ingress) (notes []string) {
	for _, source := range []struct{ kind, annotation string }{
		{"pre-shared", "ingress.gcp.kubernetes.io/pre-shared-cert"},
		{"Google-managed", "networking.gke.io/managed-certificates"},
	} {
		if names := ingress.Annotations[source.annotation]; names != "" {
			notes = append(notes, fmt.Sprintf("the %s certificate %s may shadow the Secret's, even after it expires; "+
				"if it is for the same hosts, renew it too or take it out of the annotation %s",
				source.kind, names, source.annotation))
		}
	}
	return notes
}

// Accepts returns an error for a chain that Google Cloud rejects, and a doubt about one
// that only some of its load balancers take.
func Accepts(chain []*x509.Certificate) (doubt string, err error) {
	if len(chain) > maxChainLength {
		return "", fmt.Errorf("a chain of more than %d certificates", maxChainLength)
	}
	switch key := material.DescribeKey(chain[0].PublicKey); key {
	case "RSA 2048", "ECDSA P-256":
		return "", nil
	case "Ed25519":
		return "", errors.New("an Ed25519 key")
	default:
		return "not every Google Cloud load balancer takes " + key + " keys; RSA 2048 and ECDSA P-256 are safe", nil
	}
}

// Ingresses is what Nudge patches.
var Ingresses = networkingv1.SchemeGroupVersion.WithResource("ingresses")

// Nudge makes the controller sync. The value is new each time, or there would be no update.
func Nudge(ctx context.Context, clients *kube.Clients, ingress types.NamespacedName) error {
	now := time.Now().UTC().Format(time.RFC3339Nano)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, nudgeAnnotation, now)
	_, err := clients.Metadata.Resource(Ingresses).Namespace(ingress.Namespace).
		Patch(ctx, ingress.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return fmt.Errorf("asking for a sync of Ingress %s: %w", ingress, err)
	}
	return nil
}

// Warnings returns the Ingress's Warning Events that have recurred since a time. If there are
// none, orLast has it return the last one before that: recorders drop an Event that repeats often.
func Warnings(
	ctx context.Context, clients *kube.Clients, ingress *networkingv1.Ingress, since time.Time, orLast bool,
) (texts []string, _ error) {
	about := fields.Set{"involvedObject.kind": "Ingress", "involvedObject.name": ingress.Name, "type": "Warning"}
	scope := kube.Scope{Namespace: ingress.Namespace, Fields: about.AsSelector()}
	events, err := kube.List[corev1.Event](ctx, clients, corev1.SchemeGroupVersion.WithResource("events"), scope)
	slices.SortFunc(events, func(a, b corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
	for _, event := range events {
		switch text, seen := "Event "+event.Reason+": "+event.Message, lastSeen(event); {
		case cmp.Or(event.InvolvedObject.UID, ingress.UID) != ingress.UID:
		case !seen.Before(since):
			texts = append(texts, text)
		case orLast && texts == nil:
			texts = append(texts, fmt.Sprintf("%s (last seen %s)", text, seen.UTC().Format(time.RFC3339)))
		}
	}
	return texts, err
}

func lastSeen(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp, event.CreationTimestamp).Time
}
