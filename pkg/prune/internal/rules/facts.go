package rules

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/access"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/helm"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/hypershift"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

var (
	namespaces         = schema.GroupResource{Resource: "namespaces"}
	secrets            = schema.GroupResource{Resource: "secrets"}
	nodes              = schema.GroupResource{Resource: "nodes"}
	certificates       = schema.GroupResource{Group: "cert-manager.io", Resource: "certificates"}
	clusters           = schema.GroupResource{Group: hypershift.ClusterAPIGroup, Resource: "clusters"}
	machines           = schema.GroupResource{Group: hypershift.ClusterAPIGroup, Resource: "machines"}
	machineSets        = schema.GroupResource{Group: hypershift.ClusterAPIGroup, Resource: "machinesets"}
	machineDeployments = schema.GroupResource{Group: hypershift.ClusterAPIGroup, Resource: "machinedeployments"}
	nodePools          = schema.GroupResource{Group: hypershift.Group, Resource: "nodepools"}
	hostedClusters     = schema.GroupResource{Group: hypershift.Group, Resource: "hostedclusters"}
)

// Facts are all that rules may know of a cluster.
type Facts struct {
	// Now is the API server's time.
	Now     time.Time
	Secrets *inventory.Set
	// Values has the data of the Secrets for which a rule asked.
	Values      map[*inventory.Secret]map[string][]byte
	HelmHistory int
	// Listed has the resources that were read to the end. Only there does absence mean anything.
	Listed map[schema.GroupResource]bool
	// Unreadable has those that could not be. A whole group has the resource "*".
	Unreadable map[schema.GroupResource]error
	// Unsearched has the served kinds that were not read to the end.
	Unsearched map[schema.GroupKind]bool
	// OwnerResources has what the names in Rule.OwnerResource stand for.
	OwnerResources map[string]kube.Resource
	Readers        access.Readers
	Releases       *helm.Index
	// KeptNamespaces are opted out as a whole.
	KeptNamespaces map[string]bool
	// ClusterID is the UID of the namespace kube-system.
	ClusterID types.UID

	// operatorDomains are those of the served API groups that are not Kubernetes' own.
	operatorDomains map[string]bool
	// namespacesWith says where there is a Certificate or a Cluster of some name.
	namespacesWith map[objectName][]string
	objects        map[objectKey]*poolObject
	// controlPlanes are the HostedClusters, by the namespace of their control plane.
	controlPlanes map[string]*poolObject
}

// NewFacts returns facts with no object observed yet.
func NewFacts(now time.Time, secrets *inventory.Set) *Facts {
	return &Facts{
		Now: now, Secrets: secrets,
		Releases:        helm.NewIndex(secrets),
		Values:          map[*inventory.Secret]map[string][]byte{},
		Listed:          map[schema.GroupResource]bool{},
		Unreadable:      map[schema.GroupResource]error{},
		Unsearched:      map[schema.GroupKind]bool{},
		OwnerResources:  map[string]kube.Resource{},
		KeptNamespaces:  map[string]bool{},
		operatorDomains: map[string]bool{},
		namespacesWith:  map[objectName][]string{},
		objects:         map[objectKey]*poolObject{},
		controlPlanes:   map[string]*poolObject{},
	}
}

type objectName struct {
	resource schema.GroupResource
	name     string
}

type objectKey struct {
	resource schema.GroupResource
	types.NamespacedName
}

// poolObject has the fields that the HyperShift rule reads, of all the kinds that it reads.
type poolObject struct {
	Metadata struct {
		Name              string            `json:"name"`
		Generation        int64             `json:"generation"`
		Annotations       map[string]string `json:"annotations"`
		DeletionTimestamp string            `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		ClusterName string `json:"clusterName"`
		PausedUntil string `json:"pausedUntil"`
		Template    struct {
			Spec struct {
				Bootstrap struct {
					DataSecretName string `json:"dataSecretName"`
				} `json:"bootstrap"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		Conditions []struct {
			Type               string                 `json:"type"`
			Status             metav1.ConditionStatus `json:"status"`
			ObservedGeneration int64                  `json:"observedGeneration"`
		} `json:"conditions"`
	} `json:"status"`
}

// Observe keeps what rules need of an object. It is not safe for concurrent use.
func (f *Facts) Observe(resource schema.GroupResource, object metav1.Object) error {
	key := objectKey{resource, types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}}
	if f.IsOwnerResource(resource) {
		f.objects[key] = nil
	}
	f.Releases.Observe(resource, object)
	switch resource {
	case namespaces:
		if OptsOut(object.GetLabels(), object.GetAnnotations()) {
			f.KeptNamespaces[key.Name] = true
		}
		if key.Name == metav1.NamespaceSystem {
			f.ClusterID = object.GetUID()
		}
	case certificates, clusters:
		f.objects[key] = nil
		name := objectName{resource, key.Name}
		f.namespacesWith[name] = append(f.namespacesWith[name], key.Namespace)
	case nodes:
		f.objects[key] = nil
	case nodePools, hostedClusters, machineDeployments, machineSets:
		r := new(poolObject)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object,
			r); err != nil {
			return fmt.Errorf("%s has an unexpected shape: %w", key.NamespacedName, err)
		}
		f.objects[key] = r
		if resource == hostedClusters {
			f.controlPlanes[hypershift.ControlPlaneNamespace(key.Namespace, key.Name)] = r
		}
	}
	return nil
}

// IsOwnerResource reports whether one of the user's rules asks about the resource.
func (f *Facts) IsOwnerResource(resource schema.GroupResource) bool {
	for _, owner := range f.OwnerResources {
		if owner.GroupResource() == resource {
			return true
		}
	}
	return false
}

func (f *Facts) find(resource schema.GroupResource, namespace, name string) (*poolObject, bool) {
	r, found := f.objects[objectKey{resource, types.NamespacedName{Namespace: namespace, Name: name}}]
	return r, found
}

func (f *Facts) unreadable(resource schema.GroupResource) bool {
	return f.Unreadable[resource] != nil ||
		f.Unreadable[schema.GroupResource{Group: resource.Group, Resource: "*"}] != nil
}

// deleteIfGone judges a Secret that is needed for as long as one object exists.
func (f *Facts) deleteIfGone(resource schema.GroupResource, object inventory.Object) Finding {
	_, exists := f.find(resource, object.Namespace, object.Name)
	switch {
	case exists, resource == secrets && f.Secrets.Get(object.Namespace, object.Name) != nil:
		return Needed.because("%s exists", object)
	case f.Listed[resource], resource == secrets:
		return Delete.because("%s is gone", object)
	case f.unreadable(resource):
		return Undecidable.because("cannot tell whether %s exists", object)
	}
	return Needed.because("this cluster does not serve %s, so %s may be elsewhere", resource, object)
}
