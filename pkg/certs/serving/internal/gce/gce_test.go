package gce

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"slices"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

// Both parts of a v1 name are hashed alike. No certificate was published with its name, but
// an Ingress was: prod/apps in cluster bb860f3113bd5eae had k8s-ssl-0861999af802e3cc-….
func TestHashAgreesWithARealName(t *testing.T) {
	if got := Hash(sha256.Sum256([]byte("prod-apps--bb860f3113bd5eae"))); got != "0861999af802e3cc" {
		t.Errorf("got %s", got)
	}
}

func TestHashesInAnAnnotation(t *testing.T) {
	const hash = "f9be3a4abbe573f7"
	for names, want := range map[string][]string{
		// The example in GKE's documentation.
		"k8s2-cr-gky76k70-znz6o1pfu3tfrguy-f9be3a4abbe573f7":                 {hash},
		"k8s-ssl-0861999af802e3cc-" + hash + "--bb860f3113bd5eae":            {hash},
		"k8s-ssl-0861999af802e3cc-" + hash:                                   {hash},
		"mine,k8s-ssl-0861999af802e3cc-" + hash + "--a-long-uid-cut-here0,b": {hash},
		"mine-" + hash:     nil,
		"k8s-ssl-prod-web": nil,
		"":                 nil,
	} {
		if got := hashes(names); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", names, got)
		}
	}
}

func TestManages(t *testing.T) {
	const class = "kubernetes.io/ingress.class"
	for _, c := range []struct {
		meta      metav1.ObjectMeta
		className *string
		want      bool
	}{
		{metav1.ObjectMeta{}, nil, false},
		{metav1.ObjectMeta{}, new("gce"), false},
		{metav1.ObjectMeta{Annotations: map[string]string{class: "nginx", programmedAnnotation: "a"}}, nil, false},
		{metav1.ObjectMeta{Annotations: map[string]string{class: "gce-internal"}}, new("nginx"), true},
		{metav1.ObjectMeta{Annotations: map[string]string{programmedAnnotation: "a"}}, nil, true},
		{metav1.ObjectMeta{Annotations: map[string]string{programmedAnnotation: "a"}}, new("nginx"), false},
		{metav1.ObjectMeta{Finalizers: []string{"networking.gke.io/ingress-finalizer-V2"}}, nil, true},
	} {
		if got := Manages(
			&networkingv1.Ingress{ObjectMeta: c.meta, Spec: networkingv1.IngressSpec{IngressClassName: c.className}},
		); got != c.want {
			t.Errorf("%v: got %t", c.meta, got)
		}
	}
}

func TestAccepts(t *testing.T) {
	safe := []*x509.Certificate{testcert.SelfSigned("a").Cert}
	if doubt, err := Accepts(slices.Repeat(safe, 5)); doubt != "" || err != nil {
		t.Errorf("P-256: %q, %v", doubt, err)
	}
	if _, err := Accepts(slices.Repeat(safe, 6)); err == nil {
		t.Error("a chain of six was accepted")
	}
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	if doubt, err := Accepts(
		[]*x509.Certificate{testcert.SelfSigned("a", testcert.WithKey(key)).Cert},
	); doubt == "" ||
		err != nil {
		t.Errorf("P-384: %q, %v", doubt, err)
	}
}
