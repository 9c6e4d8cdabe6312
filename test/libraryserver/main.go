// Command libraryserver stores Secrets and custom resources with the newest k8s.io/apiserver, for
// tests of a Kubernetes release whose kube-apiserver is not packaged yet. It passes every other
// request on to a real kube-apiserver. It authenticates nobody, so it listens only on loopback.
package main

import (
	"context"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apiextensions-apiserver/pkg/cmd/server/options"
	"k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/validation/field"
	namer "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/util/webhook"
	clientrest "k8s.io/client-go/rest"
	_ "k8s.io/component-base/metrics/prometheus/version" // kubernetes_build_info, as kube-apiserver has it
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// servedHere has Secrets, CustomResourceDefinitions, the group example.test, and what describes the server.
var servedHere = regexp.MustCompile(
	`^/(api/v1/(namespaces/[^/]+/)?secrets|apis/(apiextensions\.k8s\.io|example\.test)/v1/|` +
		`metrics|version|readyz|livez|flagz)`,
)

func main() {
	o := options.NewCustomResourceDefinitionsServerOptions(os.Stdout, os.Stderr)
	recommended := o.RecommendedOptions
	recommended.Authentication, recommended.Authorization, recommended.CoreAPI, recommended.Admission = nil, nil, nil, nil
	recommended.Features.EnablePriorityAndFairness = false
	o.AddFlags(pflag.CommandLine)
	core := pflag.String("core-server", "", "The kube-apiserver for all other requests, which has the same CA as etcd")
	pflag.Parse()
	recommended.SecureServing.BindAddress = net.IPv4(127, 0, 0, 1)
	must(o.ServerRunOptions.ComponentGlobalsRegistry.Set())
	must(o.Complete())

	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Secret{}, &corev1.SecretList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	config := server.NewRecommendedConfig(extensions.Codecs)
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(
		definitions,
		namer.NewDefinitionNamer(extensions.Scheme, scheme),
	)
	config.SkipOpenAPIInstallation = true
	scheme.AddKnownTypes(
		schema.GroupVersion{Version: runtime.APIVersionInternal},
		&corev1.Secret{},
		&corev1.SecretList{},
	)
	must(o.ServerRunOptions.ApplyTo(&config.Config))
	must(recommended.ApplyTo(config))
	must(o.APIEnablement.ApplyTo(&config.Config, extensions.DefaultAPIResourceConfigSource(), extensions.Scheme))
	config.BuildHandlerChainFunc = inFrontOf(*core, recommended.Etcd.StorageConfig.Transport.TrustedCAFile)

	crds, err := (&extensions.Config{GenericConfig: config, ExtraConfig: extensions.ExtraConfig{
		CRDRESTOptionsGetter: options.NewCRDRESTOptionsGetter(*recommended.Etcd, config.ResourceTransformers, config.StorageObjectCountTracker),
		ServiceResolver:      webhook.NewDefaultServiceResolver(),
	}}).Complete().New(server.NewEmptyDelegate())
	must(err)
	must(crds.GenericAPIServer.InstallLegacyAPIGroup("/api", secrets(scheme, *recommended.Etcd, config)))
	must(crds.GenericAPIServer.PrepareRun().RunWithContext(server.SetupSignalContext()))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func inFrontOf(core, caFile string) func(http.Handler, *server.Config) http.Handler {
	address, err := url.Parse(core)
	must(err)
	proxy := httputil.NewSingleHostReverseProxy(address)
	proxy.Transport, err = clientrest.TransportFor(
		&clientrest.Config{TLSClientConfig: clientrest.TLSClientConfig{CAFile: caFile}},
	)
	must(err)
	return func(api http.Handler, config *server.Config) http.Handler {
		here := server.DefaultBuildHandlerChain(api, config)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if servedHere.MatchString(r.URL.Path) {
				here.ServeHTTP(w, r)
			} else {
				proxy.ServeHTTP(w, r)
			}
		})
	}
}

// secrets are kept by the generic store and its watch cache, as in kube-apiserver.
func secrets(
	scheme *runtime.Scheme,
	etcd serveroptions.EtcdOptions,
	config *server.RecommendedConfig,
) *server.APIGroupInfo {
	codecs, proto := serializer.NewCodecFactory(scheme), protobuf.NewSerializer(scheme, scheme)
	etcd.StorageConfig.Codec = codecs.CodecForVersions(
		proto,
		proto,
		corev1.SchemeGroupVersion,
		runtime.InternalGroupVersioner,
	)
	etcd.StorageConfig.EncodeVersioner = corev1.SchemeGroupVersion
	rules := strategy{scheme, names.SimpleNameGenerator}
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &corev1.Secret{} },
		NewListFunc:               func() runtime.Object { return &corev1.SecretList{} },
		DefaultQualifiedResource:  corev1.Resource("secrets"),
		SingularQualifiedResource: corev1.Resource("secret"),
		CreateStrategy:            rules, UpdateStrategy: rules, DeleteStrategy: rules,
		TableConvertor: rest.NewDefaultTableConvertor(corev1.Resource("secrets")),
	}
	storage := &serveroptions.SimpleStorageFactory{StorageConfig: etcd.StorageConfig}
	must(
		store.CompleteWithOptions(
			&generic.StoreOptions{RESTOptions: etcd.CreateRESTOptionsGetter(storage, config.ResourceTransformers)},
		),
	)
	group := server.NewDefaultAPIGroupInfo("", scheme, metav1.ParameterCodec, codecs)
	group.PrioritizedVersions = []schema.GroupVersion{corev1.SchemeGroupVersion}
	group.VersionedResourcesStorageMap["v1"] = map[string]rest.Storage{"secrets": store}
	return &group
}

// definitions add a Secret that may have any fields, which is enough to track who manages them.
func definitions(reference common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := maps.Clone(openapi.GetOpenAPIDefinitions(reference))
	anyObject := spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
	anyObject.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	all[corev1.Secret{}.OpenAPIModelName()] = common.OpenAPIDefinition{Schema: anyObject}
	return all
}

// strategy accepts every Secret as it is.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

type object = runtime.Object

func (strategy) NamespaceScoped() bool                                          { return true }
func (strategy) AllowCreateOnUpdate(context.Context) bool                       { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool                  { return true }
func (strategy) Canonicalize(object)                                            {}
func (strategy) PrepareForCreate(context.Context, object)                       {}
func (strategy) PrepareForUpdate(context.Context, object, object)               {}
func (strategy) Validate(context.Context, object) field.ErrorList               { return nil }
func (strategy) ValidateUpdate(context.Context, object, object) field.ErrorList { return nil }
func (strategy) WarningsOnCreate(context.Context, object) []string              { return nil }
func (strategy) WarningsOnUpdate(context.Context, object, object) []string      { return nil }
