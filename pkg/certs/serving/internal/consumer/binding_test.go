package consumer

import (
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"
)

func TestHosts(t *testing.T) {
	for _, c := range []struct{ name, listed, routed, taken, names, want string }{
		{name: "listed, even if not covered", listed: "a.x b.x", names: "a.x c.x", want: "a.x b.x"},
		{name: "routed only if covered", listed: "a.x", routed: "a.x b.x c.y", names: "*.x", want: "a.x b.x"},
		{name: "routed but listed for another", routed: "a.x b.x", taken: "b.x", names: "*.x", want: "a.x"},
		{name: "wildcard takes names at any depth", listed: "*.x", names: "x a.x a.b.x *.x a.y", want: "*.x a.b.x a.x"},
		{name: "wildcard with no name under it", listed: "*.x", names: "a.y", want: "*.x"},
		{name: "catch-all leaves out exacter listeners", listed: "*", taken: "a.x *.y", names: "a.x b.x c.y", want: "b.x"},
		{name: "a vaguer listener takes nothing", listed: "*.a.x", taken: "*.x *", names: "b.a.x", want: "b.a.x"},
		{name: "nothing listed", names: "a.x b.x", want: "a.x b.x"},
		{name: "a second certificate for a host", routed: "a.x", taken: "a.x", names: "a.x", want: "a.x"},
		{name: "no names at all", listed: "*", want: ""},
	} {
		b := Binding{listed: strings.Fields(c.listed), routed: strings.Fields(c.routed), taken: strings.Fields(c.taken)}
		if got := b.Hosts(strings.Fields(c.names)); !slices.Equal(got, strings.Split(c.want, " ")) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestCovers(t *testing.T) {
	for host, want := range map[string]bool{"a.x": true, "*.x": true, "x": false, "a.b.x": false, "b.y": true, "*.y": false, "": false} {
		if got := Covers([]string{"*.x", "b.y"}, host); got != want {
			t.Errorf("%q: got %t", host, got)
		}
	}
}

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestIngressAddresses(t *testing.T) {
	ingress := decode[networkingv1.Ingress](t, `
status: {loadBalancer: {ingress: [
  {ip: 192.0.2.1}, {ip: "2001:db8::1"}, {hostname: lb.test}, {},
  {ip: 192.0.2.2, ports: [{port: 80}, {port: 8443}]},
  {ip: 192.0.2.3, ports: [{port: 22}, {port: 443}]}]}}`)
	want := []string{"192.0.2.1:443", "[2001:db8::1]:443", "lb.test:443", "192.0.2.2:8443", "192.0.2.3:443"}
	if got := ingressAddresses(&ingress); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestOnlyAWSBalancersGetItsNote(t *testing.T) {
	for text, want := range map[string]bool{
		`spec: {ingressClassName: alb}`: true,
		`{spec: {ingressClassName: public}, metadata: {finalizers: [group.ingress.k8s.aws/shop]}}`:                   true,
		`{spec: {ingressClassName: nginx}, metadata: {annotations: {alb.ingress.kubernetes.io/certificate-arn: a}}}`: false,
		`{}`: false,
	} {
		if got := awsNotes(new(decode[networkingv1.Ingress](t, text))); (len(got) > 0) != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestRouteIsProbedAtEachRouterThatAdmitsIt(t *testing.T) {
	b := decode[route](t, `
spec: {subdomain: shop, tls: {externalCertificate: {name: web}}}
status: {ingress: [
  {host: shop.a.test, routerCanonicalHostname: router.a.test},
  {host: shop.a.test, routerCanonicalHostname: router.b.test, conditions: [{type: Admitted, status: "False", reason: NoAccess}]}]}`).bindings()[0]
	if !slices.Equal(b.Addresses, []string{"router.a.test:443"}) ||
		!slices.Equal(b.Hosts(nil), []string{"shop.a.test"}) ||
		len(b.Notes) != 1 ||
		!strings.Contains(b.Notes[0], "NoAccess") {
		t.Errorf("got %+v", b)
	}
}

func TestRouteHasEachHostAtItsOwnRouter(t *testing.T) {
	bindings := decode[route](t, `
spec: {subdomain: shop, tls: {externalCertificate: {name: web}}}
status: {ingress: [{host: shop.a.test, routerCanonicalHostname: a.test}, {host: shop.b.test, routerCanonicalHostname: b.test}]}`).bindings()
	var got []string
	for _, b := range bindings {
		got = slices.Concat(got, b.Hosts(nil), b.Addresses)
	}
	if want := []string{"shop.a.test", "a.test:443", "shop.b.test", "b.test:443"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestRuleHosts(t *testing.T) {
	for rule, want := range map[string]string{
		"Host(`A.test`) && PathPrefix(`/a`)":     "a.test",
		"Host(`a.test`, `b.test`)":               "a.test b.test",
		`HostSNI("a.test") || HostSNI("b.test")`: "a.test b.test",
		"HostRegexp(`.+`) && !Host(`a.test`)":    "",
	} {
		if got := strings.Join(ruleHosts(rule), " "); got != want {
			t.Errorf("%s: got %q", rule, got)
		}
	}
}

func TestNginxDefaultCertificate(t *testing.T) {
	for text, want := range map[string]string{
		`args: [--default-ssl-certificate=a/b]`:        "a/b",
		`command: [x, --default-ssl-certificate, a/b]`: "a/b",
		`args: [--default-ssl-certificate]`:            "",
		`{args: ["--default-ssl-certificate=$(NS)/b"], env: [{name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]}`: "own/b",
	} {
		if got := decode[container](t, text).defaultCertificate("own"); got != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestTheOnlyCertificateOfAnIngressIsForAllItsHosts(t *testing.T) {
	const rules = `rules: [{host: a.x}, {host: b.x}]`
	for text, want := range map[string]string{
		`spec: {tls: [{secretName: web}], ` + rules + `}`:                                                                         "a.x b.x",
		`spec: {tls: [{secretName: web, hosts: [a.x]}], ` + rules + `}`:                                                           "a.x",
		`spec: {tls: [{secretName: web}, {secretName: other}], ` + rules + `}`:                                                    "a.x",
		`{metadata: {annotations: {networking.gke.io/managed-certificates: b}}, spec: {tls: [{secretName: web}], ` + rules + `}}`: "a.x",
	} {
		if got := ingressBindings(new(decode[networkingv1.Ingress](t, text)))[0].Hosts(
			[]string{"a.x"},
		); strings.Join(
			got,
			" ",
		) != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}
