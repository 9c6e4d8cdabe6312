// Package encryptionconfig accepts the EncryptionConfigurations that kube-apiserver accepts.
// Its errors never quote a key.
package encryptionconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/keytext"
)

// Kind is the kind that such a file declares.
const Kind = "EncryptionConfiguration"

// Decode decodes and validates data with kube-apiserver's own code.
func Decode(data []byte) (*apiserver.EncryptionConfiguration, error) {
	decoded, err := decodeStrictly(data)
	if err != nil {
		return nil, err
	}
	if problems := validation.ValidateEncryptionConfiguration(decoded, false); len(problems) > 0 {
		details := make([]string, len(problems))
		for i, p := range problems {
			// The error's own text would print the bad value, which can be a whole provider.
			details[i] = p.Field + ": " + p.Detail
		}
		return nil, fmt.Errorf("kube-apiserver would reject it: %s", strings.Join(details, "; "))
	}
	if err := checkMasking(decoded); err != nil {
		return nil, err
	}
	return decoded, nil
}

// Real configs are a few KiB. Some checks take time that grows with the square of these.
const (
	maxSize  = 1 << 20
	maxItems = 1000
)

// checkSize comes before the server's decoder, which expands every alias.
func checkSize(data []byte) error {
	if len(data) > maxSize {
		return fmt.Errorf("it is larger than the limit of %d MiB for a config", maxSize>>20)
	}
	if json.Valid(data) || !bytes.Contains(data, []byte("&")) {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return malformed(data, err)
	}
	return files.CheckAliases(&document)
}

func checkCount(config *apiserver.EncryptionConfiguration) error {
	items := 0
	for _, entry := range config.Resources {
		items += len(entry.Resources) + len(entry.Providers)
		for _, provider := range entry.Providers {
			if aes := cmp.Or(provider.AESCBC, provider.AESGCM); aes != nil {
				items += len(aes.Keys)
			} else if provider.Secretbox != nil {
				items += len(provider.Secretbox.Keys)
			}
		}
	}
	if items > maxItems {
		return fmt.Errorf("it has more than the limit of %d resources, providers and keys", maxItems)
	}
	return nil
}

// slips are what copying from a page or an editor leaves behind, and parsers report only by its effect.
var slips = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"a Markdown fence", regexp.MustCompile("(?m)^```")},
	{"a no-break space", regexp.MustCompile(`(?m)^[^#\n]*\x{a0}`)},
	{"a tab in its indentation", regexp.MustCompile(`(?m)^ *\t[ \t]*[\w-]`)},
}

func malformed(data []byte, err error) error {
	cause := keytext.Redact(err.Error(), Kind)
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(data); at != nil {
			cause = fmt.Sprintf("line %d has %s; %s", 1+bytes.Count(data[:at[0]], []byte("\n")), slip.name, cause)
		}
	}
	return fmt.Errorf("it is malformed: %.1000s", cause)
}

func decodeStrictly(data []byte) (*apiserver.EncryptionConfiguration, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("it is empty")
	}
	if err := checkSize(data); err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(apiserver.AddToScheme(scheme), apiserverv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).
		UniversalDecoder().
		Decode(data, nil, nil)
	decoded, ok := object.(*apiserver.EncryptionConfiguration)
	switch {
	case err == nil && ok:
		return decoded, checkCount(decoded)
	case err == nil, runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err):
		// These errors quote the whole file.
		return nil, fmt.Errorf("its first document, the only one that kube-apiserver reads, is not an %s of %s", Kind,
			apiserverv1.SchemeGroupVersion)
	}
	return nil, malformed(data, err)
}

// checkMasking repeats the one check that the server makes after validation, as it loads.
func checkMasking(config *apiserver.EncryptionConfiguration) error {
	var earlier []schema.GroupResource
	for _, entry := range config.Resources {
		for _, name := range entry.Resources {
			resource := schema.ParseGroupResource(name)
			for _, wildcard := range []schema.GroupResource{{Group: resource.Group, Resource: "*"}, {Group: "*", Resource: "*"}} {
				if slices.Contains(earlier, wildcard) {
					return fmt.Errorf("kube-apiserver would reject it: %q is masked by the earlier %q", resource,
						wildcard)
				}
			}
			earlier = append(earlier, resource)
		}
	}
	return nil
}
