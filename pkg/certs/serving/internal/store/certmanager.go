package store

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
)

const (
	certificateName = "cert-manager.io/certificate-name"
	// An ACME order takes minutes, and cert-manager itself tries again an hour after a failure.
	stuckAfter = time.Hour
)

// issuersMark leaves out the annotations that users set, such as allow-direct-injection.
var issuersMark = regexp.MustCompile(`^(controller\.cert-manager\.io/fao|cert-manager\.io/` +
	`(certificate-name|issuer-(name|kind|group)|common-name|alt-names|(ip|uri|email)-sans|subject-.*))$`)

func isIssuersMark(key, _ string) bool { return issuersMark.MatchString(key) }

// IsTemporary reports whether the leaf is what cert-manager stores until it has the real one.
func (s Secret) IsTemporary() bool {
	return s.Leaf() != nil && s.Leaf().Issuer.CommonName == "cert-manager.local"
}

// Issuance is the state of the cert-manager Certificate that writes a Secret.
type Issuance struct {
	// Certificate is its name, or empty if there is none.
	Certificate string
	Phase       Phase
	// Reason is cert-manager's word on why it has failed or is waiting, if it gave one.
	Reason string
}

// Phase is how far cert-manager is with a renewal.
type Phase int

// The phases. Stuck has been Issuing for too long, and with Unknown, Certificates cannot be listed.
const (
	Idle Phase = iota
	Issuing
	Stuck
	Failed
	Unknown
)

// issued is a Certificate or a CertificateRequest.
type issued struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		SecretName string `json:"secretName"`
	} `json:"spec"`
	Status struct {
		Conditions      []metav1.Condition `json:"conditions"`
		LastFailureTime string             `json:"lastFailureTime"`
		Revision        int                `json:"revision"`
	} `json:"status"`
}

// Issuances returns what cert-manager does for each of the Secrets, which are in the namespace,
// or with none anywhere. It reads CertificateRequests only where a renewal is not done.
func Issuances(
	ctx context.Context, clients *kube.Clients, catalog kube.Catalog, namespace string, now time.Time, of ...Secret,
) (_ map[types.NamespacedName]Issuance, err error) {
	group, scope := schema.GroupVersion{Group: "cert-manager.io", Version: "v1"}, kube.Scope{Namespace: namespace}
	found, certificates := map[types.NamespacedName]Issuance{}, group.WithResource("certificates")
	requests := sync.OnceValue(func() []issued {
		requests, _ := kube.List[issued](ctx, clients, group.WithResource("certificaterequests"), scope)
		return requests // They only add a reason, and a role may lack them.
	})
	if _, served := catalog.Find(certificates.GroupResource()); served && catalog.Failed[group] == nil {
		err = kube.Each(ctx, clients, certificates, scope, func(c issued) error {
			issuance := issuanceOf(c, now)
			if issuance.Phase != Idle {
				issuance.Reason = strings.Trim(issuance.Reason+"; "+waitingFor(c, requests()), "; ")
			}
			found[types.NamespacedName{Namespace: c.Meta.Namespace, Name: c.Spec.SecretName}] = issuance
			return nil
		})
	}
	if catalog.Failed[group] == nil && !apierrors.IsForbidden(err) {
		return found, err
	}
	// The annotation outlives a Certificate, and is copied along, so it counts only if we cannot look.
	for _, s := range of {
		if name := s.Annotations[certificateName]; name != "" {
			found[s.Ref()] = Issuance{Certificate: name, Phase: Unknown}
		}
	}
	return found, nil
}

func issuanceOf(c issued, now time.Time) Issuance {
	condition := func(kind string) metav1.Condition {
		return ptr.Deref(meta.FindStatusCondition(c.Status.Conditions, kind), metav1.Condition{})
	}
	isOutdated := func(of metav1.Condition) bool {
		return of.ObservedGeneration > 0 && of.ObservedGeneration < c.Meta.Generation
	}
	issuance, issuing, ready := Issuance{Certificate: c.Meta.Name}, condition("Issuing"), condition("Ready")
	since := issuing.LastTransitionTime
	switch {
	case issuing.Status == metav1.ConditionTrue && !since.IsZero() && now.Sub(since.Time) > stuckAfter:
		issuance.Phase = Stuck
	// An edit that cert-manager has not seen yet may be about to cause a renewal.
	case issuing.Status == metav1.ConditionTrue || isOutdated(ready):
		issuance.Phase = Issuing
	case isOutdated(issuing) && ready.Status == metav1.ConditionFalse:
		issuance.Phase = Issuing
	// cert-manager leaves the failure of an earlier spec in place.
	case !isOutdated(issuing) && issuing.Type != "" && (issuing.Reason == "Failed" || c.Status.LastFailureTime != ""):
		issuance.Phase, issuance.Reason = Failed, issuing.Reason+": "+issuing.Message
	}
	return issuance
}

// waitingFor returns what the request for the Certificate's next revision says, or "".
func waitingFor(c issued, requests []issued) (reason string) {
	for _, r := range requests {
		revision, numbered := r.Meta.Annotations["cert-manager.io/certificate-revision"]
		if r.Meta.Namespace != c.Meta.Namespace || r.Meta.Annotations[certificateName] != c.Meta.Name ||
			numbered && revision != strconv.Itoa(c.Status.Revision+1) {
			continue
		}
		if len(r.Status.Conditions) == 0 {
			reason = "CertificateRequest " + r.Meta.Name + " has not been approved"
		}
		for _, condition := range r.Status.Conditions {
			isNo := condition.Type == "Denied" || condition.Type == "InvalidRequest"
			if isNo == (condition.Status == metav1.ConditionTrue) {
				return "CertificateRequest " + r.Meta.Name + " says: " + condition.Message
			}
		}
	}
	return reason
}
