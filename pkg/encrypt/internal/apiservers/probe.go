package apiservers

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

const (
	probeNamespace = metav1.NamespaceSystem
	probeLabel     = "kubectl-secrets.io/probe"
	probePrefix    = "kubectl-secrets-probe-"
)

// ProbePermissions are what Probe needs.
var ProbePermissions = []kube.Permission{
	{Verb: "create", Resource: config.Secrets, Namespace: probeNamespace},
	{Verb: "get", Resource: config.Secrets, Namespace: probeNamespace},
	{Verb: "delete", Resource: config.Secrets, Namespace: probeNamespace},
}

// ErrCannotRead is one server's failure to read another's probe.
var ErrCannotRead = errors.New("cannot read what it writes, and may lack that key or have other bytes under its name")

// Probed is what a probe showed of one server.
type Probed struct {
	// Writers are the keys that it wrote with meanwhile: the probe's and, before 1.32,
	// those of other resources. There are none if it does not encrypt Secrets.
	Writers []config.Key
	// Err is a failure to write, or another server's failure to read what it wrote.
	Err error
}

// Probe writes a short-lived Secret through one server, sees whose counter rises, and
// has each of the others read it: the same name may stand for different bytes.
func Probe(ctx context.Context, writer Server, all []Server) Probed {
	before, _, err := writer.link.scrape(ctx)
	if err != nil {
		return Probed{Err: err}
	}
	secrets := writer.link.clients.Core.Secrets(probeNamespace)
	probe, err := secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{GenerateName: probePrefix, Labels: map[string]string{probeLabel: "true"}},
	}, metav1.CreateOptions{})
	if err != nil {
		return Probed{Err: fmt.Errorf("writing a probe Secret: %w", err)}
	}
	var result Probed
	for _, reader := range all {
		// A GET reads etcd, not the watch cache.
		if _, err := reader.link.clients.Core.Secrets(probeNamespace).
			Get(ctx, probe.Name, metav1.GetOptions{}); err != nil {
			result.Err = fmt.Errorf("%s %w: %w", reader.Name, ErrCannotRead, err)
		}
	}
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := secrets.Delete(cleanup, probe.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return Probed{Err: fmt.Errorf("deleting the probe Secret %s/%s: %w", probeNamespace, probe.Name, err)}
	}
	after, _, err := writer.link.scrape(ctx)
	if err == nil && (!after.SameProcess(before) || !before.SameProcess(writer.Facts)) {
		err = errors.New(
			"the load balancer sends one connection's requests to several servers; name each with --apiserver")
	}
	if err != nil {
		return Probed{Err: err}
	}
	result.Writers = after.WritersSince(before, config.Secrets.Resource)
	return result
}

// RemoveProbes deletes the probes that a killed run left behind.
func RemoveProbes(ctx context.Context, clients *kube.Clients) error {
	secrets := clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(probeNamespace)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: probeLabel + "=true"})
	if err != nil {
		return err
	}
	for i := range list.Items {
		if list.Items[i].GenerateName == probePrefix {
			err = errors.Join(err, secrets.Delete(ctx, list.Items[i].Name, metav1.DeleteOptions{}))
		}
	}
	return err
}
