package synccert

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

const (
	finalizerV1 = "networking.gke.io/ingress-finalizer"
	finalizerV2 = "networking.gke.io/ingress-finalizer-V2"
	sslCert     = "ingress.kubernetes.io/ssl-cert"
	propagation = 1500 * time.Millisecond
)

// balancer stands in for ingress-gce and its load balancer, for the Ingress "gke". Like
// the real one it ignores Secrets until the Ingress is updated, then names the certificate
// in an annotation, and serves it only later.
type balancer struct {
	site
	address *net.TCPAddr
	serving atomic.Pointer[tls.Certificate]
	// overQuota makes every sync fail with a Warning Event.
	overQuota atomic.Bool
}

func (s site) startBalancer(meta metav1.ObjectMeta, hosts ...string) *balancer {
	s.Helper()
	b := &balancer{site: s}
	b.address = s.serveEach(func() tls.Certificate { return *b.serving.Load() })
	meta.Name = "gke"
	s.ingress(meta, "web", hosts...)
	s.publish("gke", b.address)
	harness.Must(s, b.sync(s.Context(), s.getIngress("gke"), 0))

	updates, err := s.plane.Client.NetworkingV1().Ingresses(s.namespace).Watch(s.Context(),
		metav1.ListOptions{FieldSelector: "metadata.name=gke", ResourceVersion: s.getIngress("gke").ResourceVersion})
	harness.Must(s, err)
	stopped := make(chan struct{})
	s.Cleanup(func() { <-stopped })
	go func() {
		defer close(stopped)
		for update := range updates.ResultChan() {
			if ingress, ok := update.Object.(*networkingv1.Ingress); ok {
				if err := b.sync(s.Context(), ingress, propagation); err != nil && s.Context().Err() == nil {
					s.Error(err)
				}
			}
		}
	}()
	return b
}

func (b *balancer) sync(ctx context.Context, ingress *networkingv1.Ingress, delay time.Duration) error {
	secret, err := b.plane.Client.CoreV1().
		Secrets(b.namespace).
		Get(ctx, ingress.Spec.TLS[0].SecretName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	hash := fmt.Sprintf("%x", sha256.Sum256(secret.Data["tls.crt"]))[:16]
	name := "k8s2-cr-gky76k70-znz6o1pfu3tfrguy-" + hash
	if ingress.Finalizers[0] == finalizerV1 {
		name = "k8s-ssl-0861999af802e3cc-" + hash + "--bb860f3113bd5eae"
	}
	if preShared := ingress.Annotations["ingress.gcp.kubernetes.io/pre-shared-cert"]; preShared != "" {
		name = preShared + "," + name
	}
	if ingress.Annotations[sslCert] == name {
		return nil
	}
	if b.overQuota.Load() {
		return b.warn(
			ctx,
			ingress,
			time.Now(),
			"Error syncing to GCP: Cert creation failures - "+name+" Error:QUOTA_EXCEEDED",
		)
	}
	certificate, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
	if err != nil {
		return err
	}
	_, err = b.plane.Client.NetworkingV1().Ingresses(b.namespace).Patch(ctx, ingress.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, sslCert, name), metav1.PatchOptions{})
	time.Sleep(delay)
	b.serving.Store(&certificate)
	return err
}

func (b *balancer) warn(ctx context.Context, ingress *networkingv1.Ingress, at time.Time, message string) error {
	_, err := b.plane.Client.CoreV1().Events(b.namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "gke-"},
		InvolvedObject: corev1.ObjectReference{
			Kind:      "Ingress",
			Namespace: b.namespace,
			Name:      ingress.Name,
			UID:       ingress.UID,
		},
		Type:          corev1.EventTypeWarning,
		Reason:        "Sync",
		Message:       message,
		LastTimestamp: metav1.NewTime(at),
	}, metav1.CreateOptions{})
	return err
}
