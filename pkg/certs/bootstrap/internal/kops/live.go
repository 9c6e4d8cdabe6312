package kops

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

const rootCAConfigMap = "kube-root-ca.crt"

// liveCA is what a running cluster shows of its CA.
type liveCA struct {
	served keycheck.Certificates
	// published is the bundle that Pods are given, if there is one.
	published keycheck.Certificates
}

func readLiveCA(ctx context.Context, clients *kube.Clients) (*liveCA, error) {
	if err := clients.Require(ctx, kube.Permission{Verb: "get", Resource: corev1.Resource("configmaps"),
		Namespace: metav1.NamespacePublic, Name: rootCAConfigMap}); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		clients.Discovery.RESTClient().Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := clients.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.TLS == nil {
		return nil, problem.Failf("the context's server does not use TLS, so it shows no CA")
	}
	live := &liveCA{served: response.TLS.PeerCertificates}
	published, err := clients.Core.ConfigMaps(metav1.NamespacePublic).Get(ctx, rootCAConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return live, nil
	}
	if err != nil {
		return nil, err
	}
	live.published, err = material.ParseCertificates([]byte(published.Data["ca.crt"]))
	if err != nil {
		return nil, fmt.Errorf("ca.crt of ConfigMap %s %w", rootCAConfigMap, err)
	}
	return live, nil
}

// uses reports whether the cluster runs on that CA's key.
func (l *liveCA) uses(ca *x509.Certificate) bool {
	if ca == nil {
		return false
	}
	if l.behindProxy() {
		return l.published.HasKeyOf(ca)
	}
	return slices.ContainsFunc(l.served, func(link *x509.Certificate) bool {
		return link.CheckSignatureFrom(ca) == nil
	})
}

// behindProxy reports whether a load balancer answers with a certificate of its own.
func (l *liveCA) behindProxy() bool { return l.published != nil && l.served.Verify(l.published) != nil }

func (l *liveCA) String() string {
	if l.behindProxy() {
		return keycheck.Describe(l.published[0])
	}
	return "issuer " + l.served[0].Issuer.String()
}
