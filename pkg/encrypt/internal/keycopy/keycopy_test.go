package keycopy

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// configOf has an entry for each RESOURCES=KEY.
func configOf(entries ...string) *config.Config {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	for _, entry := range entries {
		resources, key, _ := strings.Cut(entry, "=")
		secret := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", key))
		providers := "aescbc: {keys: [{name: " + key + ", secret: " + secret + "}]}"
		switch key {
		case "identity":
			providers = "identity: {}"
		case "kms":
			providers = "kms: {apiVersion: v2, name: kms, endpoint: 'unix:///kms.sock'}"
		case "reads":
			providers = "identity: {}, " + providers
		}
		text += "- {resources: " + string(
			must(json.Marshal(strings.Fields(resources)))) + ", providers: [" + providers + "]}\n"
	}
	return must(config.Parse([]byte(text)))
}

func TestTheKindIsOneThatStaysPlaintext(t *testing.T) {
	for entries, want := range map[string]string{
		"secrets=a":                            "ConfigMap",
		"secrets configmaps=a":                 "Lease",
		"configmaps=reads":                     "Lease",
		"*.=a":                                 "Lease",
		"*. *.coordination.k8s.io=kms":         "Role",
		"configmaps=identity,*.*=a":            "ConfigMap",
		"serviceaccounts=identity,*.*=a":       "ServiceAccount",
		"events=identity,*.*=a":                "",
		"configmaps=identity,configmaps *.a=a": "Lease",
	} {
		if kind, ok := Choose(configOf(strings.Split(entries, ",")...).Layout); kind.Name != want ||
			ok != (want != "") {
			t.Errorf("%s: got %q, want %q", entries, kind.Name, want)
		}
	}
	if kind, _ := Choose(configOf("secrets=a").Layout, configOf("configmaps=a").Layout); kind.Name != "Lease" {
		t.Errorf("with two layouts, got %s", kind)
	}
}

func TestOnlyAnUntouchedCopyOfTheSameConfigsIsCurrent(t *testing.T) {
	ours := agefile.Recipients{must(age.GenerateX25519Identity()).Recipient()}
	theirs := agefile.Recipients{must(age.GenerateX25519Identity()).Recipient()}
	a, b := configOf("secrets=a"), configOf("secrets=b")
	annotations := must(seal(ours, []*config.Config{a, b}))
	c := copyIn(Kinds[0], annotations)
	if !c.IsCurrent(ours, b, a, a) || !c.Claims(b.Materials()) || !slices.Equal(c.Recipients, ours.Strings()) {
		t.Errorf("a fresh copy is %+v", c)
	}
	if c.IsCurrent(ours, a) || c.IsCurrent(theirs, a, b) || c.Claims(configOf("secrets=c").Materials()) {
		t.Error("it passes for other configs or recipients")
	}
	annotations[configAnnotation+"2"] = must(ours.Armor([]byte("something else")))
	if copyIn(Kinds[0], annotations).IsCurrent(ours, a, b) {
		t.Error("it passes after an edit")
	}
}

type versions [][]byte

func (versions) Prefix() string { return "/registry/" }

func (v versions) Versions(_ context.Context, _ []string, visit func([]byte)) error {
	for _, value := range v {
		visit(value)
	}
	return nil
}

func TestEveryVersionIsFoundInEitherEncoding(t *testing.T) {
	identity := must(age.GenerateX25519Identity())
	object := func(to *age.X25519Identity, configs ...*config.Config) *corev1.ConfigMap {
		annotations := must(seal(agefile.Recipients{to.Recipient()}, configs))
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}
	}
	store := versions{
		must(object(identity, configOf("secrets=c"), configOf("secrets=kms")).Marshal()),
		must(object(must(age.GenerateX25519Identity()), configOf("secrets=b")).Marshal()),
		must(json.Marshal(object(identity, configOf("secrets=a"), configOf("secrets=c")))),
	}
	found := must(Find(t.Context(), store, agefile.Identities{identity}))
	if got := fmt.Sprint(len(found.Configs), found.Locked, found.Candidates()); got != "3 1 [c (aescbc) a (aescbc)]" {
		t.Errorf("got %s", got)
	}
}
