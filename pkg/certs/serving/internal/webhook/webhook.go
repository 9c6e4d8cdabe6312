// Package webhook finds the servers that the API server calls and verifies by a caBundle:
// admission webhooks, APIServices and the conversion webhooks of CRDs.
package webhook

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/store"
)

const admission = "admissionregistration.k8s.io"

var kinds = []struct{ name, group string }{
	{"ValidatingWebhookConfiguration", admission},
	{"MutatingWebhookConfiguration", admission},
	{"APIService", "apiregistration.k8s.io"},
	{"CustomResourceDefinition", "apiextensions.k8s.io"},
}

// Hook is one caBundle, with the server that it is for.
type Hook struct {
	Kind, Name string
	// Host is the name that the API server demands of the certificate.
	Host string
	// Namespace is that of its Service. With a URL instead, Address is HOST:PORT.
	Namespace, Address string
	// Bundle is empty if the API server uses its system's roots, or verifies nothing.
	Bundle []byte
	Roots  []*x509.Certificate
	// Insecure is set if it verifies nothing.
	Insecure bool
	// InjectedFrom is the Secret, as NAMESPACE/NAME, whose ca.crt cert-manager copies to the bundle.
	InjectedFrom string

	resource schema.GroupVersionResource
	pointer  string
	managers []metav1.ManagedFieldsEntry
}

func (h *Hook) String() string { return h.Kind + " " + h.Name }

type object struct {
	Meta     metav1.ObjectMeta `json:"metadata"`
	Webhooks []webhook         `json:"webhooks"`
	Spec     struct {
		admissionv1.WebhookClientConfig
		Insecure   bool `json:"insecureSkipTLSVerify"`
		Conversion struct {
			Webhook webhook `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec"`
}

type webhook struct {
	ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
}

// Find returns the cluster's hooks, and the resources that the user may not list.
func Find(ctx context.Context, clients *kube.Clients) (hooks []*Hook, unread []schema.GroupResource, _ error) {
	for _, kind := range kinds {
		plural := strings.ToLower(kind.name) + "s"
		resource := schema.GroupVersionResource{Group: kind.group, Version: "v1", Resource: plural}
		err := kube.Each(ctx, clients, resource, kube.Scope{}, func(o object) error {
			add := func(config admissionv1.WebhookClientConfig, pointer string) {
				h := &Hook{
					Kind: kind.name, Name: o.Meta.Name, Bundle: config.CABundle, Insecure: o.Spec.Insecure,
					InjectedFrom: o.Meta.Annotations["cert-manager.io/inject-ca-from-secret"],
					resource:     resource, pointer: pointer + "/caBundle", managers: o.Meta.ManagedFields,
				}
				h.Roots, _ = material.ParseCertificates(h.Bundle) // A damaged bundle trusts nothing.
				if h.locate(config); h.Host != "" {
					hooks = append(hooks, h)
				}
			}
			for i, w := range o.Webhooks {
				add(w.ClientConfig, fmt.Sprintf("/webhooks/%d/clientConfig", i))
			}
			add(o.Spec.WebhookClientConfig, "/spec")
			add(o.Spec.Conversion.Webhook.ClientConfig, "/spec/conversion/webhook/clientConfig")
			return nil
		})
		if apierrors.IsForbidden(err) {
			unread = append(unread, resource.GroupResource())
		} else if err != nil {
			return nil, nil, err
		}
	}
	return hooks, unread, nil
}

func (h *Hook) locate(config admissionv1.WebhookClientConfig) {
	if service := config.Service; service != nil {
		h.Host, h.Namespace = service.Name+"."+service.Namespace+".svc", service.Namespace
	} else if config.URL != nil {
		if parsed, err := url.Parse(*config.URL); err == nil {
			h.Host = strings.ToLower(parsed.Hostname())
			h.Address = net.JoinHostPort(h.Host, cmp.Or(parsed.Port(), "443"))
		}
	}
}

// Trusts reports whether the API server would accept the chain's signatures. For an empty
// bundle, this machine's roots stand in for the API server's.
func (h *Hook) Trusts(chain []*x509.Certificate, now time.Time) bool {
	if h.Insecure || len(chain) == 0 {
		return h.Insecure
	}
	usages := []x509.ExtKeyUsage{x509.ExtKeyUsageAny}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: usages}
	if len(h.Bundle) > 0 {
		options.Roots = x509.NewCertPool()
		options.Roots.AppendCertsFromPEM(h.Bundle)
	}
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}

// Permission returns what Add needs.
func (h *Hook) Permission() kube.Permission {
	return kube.Permission{Verb: "patch", Resource: h.resource.GroupResource(), Name: h.Name}
}

// Add puts root at the end of the bundle, unless that has changed since it was read. The
// roots that are there stay, as Pods serve the old certificate for a while.
func (h *Hook) Add(ctx context.Context, clients *kube.Clients, root *x509.Certificate) error {
	grown := bundle.AppendPEM(h.Bundle, root)
	send := func(patch ...map[string]any) (*metav1.PartialObjectMetadata, error) {
		body, _ := json.Marshal(patch) // It holds only what came as JSON.
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		return clients.Metadata.Resource(h.resource).Patch(ctx, h.Name, types.JSONPatchType, body, options)
	}
	after, err := send(
		map[string]any{"op": "test", "path": h.pointer, "value": h.Bundle},
		map[string]any{"op": "replace", "path": h.pointer, "value": grown})
	if err == nil {
		h.Bundle = grown
		if managers := store.HandedBack(h.managers, after.ManagedFields); managers != nil {
			_, err = send(map[string]any{"op": "replace", "path": "/metadata/managedFields", "value": managers})
		}
	}
	if err != nil {
		return fmt.Errorf("adding the root to the caBundle of %s: %w", h, err)
	}
	return nil
}
