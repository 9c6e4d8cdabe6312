package consumer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// route is an OpenShift Route.
type route struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		Host string `json:"host"`
		TLS  struct {
			Termination         string    `json:"termination"`
			ExternalCertificate reference `json:"externalCertificate"`
		} `json:"tls"`
	} `json:"spec"`
	Status struct {
		Ingress []struct {
			Host       string             `json:"host"`
			Router     string             `json:"routerCanonicalHostname"`
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"ingress"`
	} `json:"status"`
}

func (r route) bindings() []Binding {
	name := r.Spec.TLS.ExternalCertificate.Name
	if name == "" || r.Spec.TLS.Termination == "passthrough" {
		return nil
	}
	b := Binding{Kind: "Route", Secret: types.NamespacedName{Namespace: r.Meta.Namespace, Name: name}}
	if r.Spec.Host != "" {
		b.listed = []string{r.Spec.Host}
	}
	for _, router := range r.Status.Ingress {
		if router.Host != "" {
			b.listed = append(b.listed, router.Host)
		}
		if router.Router != "" {
			b.Addresses = append(b.Addresses, address(router.Router, httpsPort))
		}
		for _, condition := range router.Conditions {
			if condition.Type == "Admitted" && condition.Status == metav1.ConditionFalse {
				b.Notes = append(b.Notes, "the router reports "+condition.Reason+": "+condition.Message)
			}
		}
	}
	return []Binding{b}
}
