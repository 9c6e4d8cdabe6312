package refs

import (
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/access"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func (v *visitor) builtIn(object metav1.Object) {
	switch o := object.(type) {
	case *corev1.Pod:
		v.podSpec(&o.Spec)
	case *corev1.PodTemplate:
		v.podTemplate(&o.Template)
	case *corev1.ReplicationController:
		if o.Spec.Template != nil {
			v.podTemplate(o.Spec.Template)
		}
	case *appsv1.Deployment:
		v.podTemplate(&o.Spec.Template)
	case *appsv1.ReplicaSet:
		v.podTemplate(&o.Spec.Template)
	case *appsv1.DaemonSet:
		v.podTemplate(&o.Spec.Template)
	case *appsv1.StatefulSet:
		v.podTemplate(&o.Spec.Template)
		for i := range o.Spec.VolumeClaimTemplates {
			claim := &o.Spec.VolumeClaimTemplates[i]
			v.claimSpec("volumeClaimTemplates", claim.Annotations, &claim.Spec)
		}
	case *appsv1.ControllerRevision:
		v.revision(o)
	case *batchv1.Job:
		v.podTemplate(&o.Spec.Template)
	case *batchv1.CronJob:
		v.annotations("jobTemplate.annotations", o.Spec.JobTemplate.Annotations)
		v.podTemplate(&o.Spec.JobTemplate.Spec.Template)
	case *corev1.ServiceAccount:
		v.serviceAccount(o)
	case *corev1.ConfigMap:
		for key, text := range o.Data {
			v.mention(field{"data", key}, text)
		}
	case *corev1.PersistentVolume:
		v.persistentVolume(&o.Spec)
	case *corev1.PersistentVolumeClaim:
		v.persistentVolumeClaim(o)
	case *storagev1.VolumeAttachment:
		if spec := o.Spec.Source.InlineVolumeSpec; spec != nil {
			v.persistentVolume(spec)
		}
	case *storagev1.StorageClass:
		v.driverParameters("parameters", o.Parameters)
	case *networkingv1.Ingress:
		v.ingress(&o.Spec)
	case *networkingv1.IngressClass:
		if p := o.Spec.Parameters; p != nil && p.Kind == "Secret" {
			v.named(field{"parameters"}, ptr.Deref(p.Namespace, anyNamespace), p.Name)
		}
	case *rbacv1.Role:
		v.policyRules(o.Rules)
	case *rbacv1.ClusterRole:
		v.policyRules(o.Rules)
	}
}

// revision reads what a rollback would bring back.
func (v *visitor) revision(revision *appsv1.ControllerRevision) {
	owner := metav1.GetControllerOf(revision)
	var workload appsv1.DaemonSet // A StatefulSet's template is in the same place.
	if owner != nil && owner.APIVersion == "apps/v1" && json.Unmarshal(revision.Data.Raw, &workload) == nil {
		v.podTemplate(&workload.Spec.Template)
		return
	}
	v.words(field{"data"}, string(revision.Data.Raw))
}

func (v *visitor) serviceAccount(account *corev1.ServiceAccount) {
	for _, secret := range account.Secrets {
		v.local(field{"secrets"}, secret.Name)
		if secret.Namespace != "" {
			v.named(field{"secrets"}, secret.Namespace, secret.Name)
		}
	}
	for _, secret := range account.ImagePullSecrets {
		v.local(field{"imagePullSecrets"}, secret.Name)
	}
}

func (v *visitor) ingress(spec *networkingv1.IngressSpec) {
	for _, tls := range spec.TLS {
		v.local(field{"tls.secretName"}, tls.SecretName)
		// Some controllers take NAMESPACE/NAME here.
		v.word(field{"tls.secretName"}, tls.SecretName, inventory.CalledSecret, "")
	}
	if spec.DefaultBackend != nil {
		v.typedReference(field{"defaultBackend.resource"}, spec.DefaultBackend.Resource)
	}
	for _, rule := range spec.Rules {
		for _, path := range ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			v.typedReference(field{"backend.resource"}, path.Backend.Resource)
		}
	}
}

func (v *visitor) typedReference(at field, reference *corev1.TypedLocalObjectReference) {
	if reference != nil && reference.Kind == "Secret" {
		v.local(at, reference.Name)
	}
}

// policyRules takes a grant on one Secret as a sign that some program reads it.
func (v *visitor) policyRules(rules []rbacv1.PolicyRule) {
	for _, rule := range rules {
		if access.Covers(rule.APIGroups, corev1.GroupName) && access.Covers(rule.Resources, "secrets") {
			for _, name := range rule.ResourceNames {
				v.local(field{"rules.resourceNames"}, name)
			}
		}
	}
}

func (v *visitor) podTemplate(template *corev1.PodTemplateSpec) {
	v.annotations("template.annotations", template.Annotations)
	v.podSpec(&template.Spec)
}

func (v *visitor) podSpec(spec *corev1.PodSpec) {
	v.isWorkload = true
	for _, secret := range spec.ImagePullSecrets {
		v.local(field{"imagePullSecrets"}, secret.Name)
	}
	for i := range spec.InitContainers {
		v.container("initContainers", &spec.InitContainers[i])
	}
	for i := range spec.Containers {
		v.container("containers", &spec.Containers[i])
	}
	for i := range spec.EphemeralContainers {
		v.container("ephemeralContainers", (*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	for i := range spec.Volumes {
		v.volume(&spec.Volumes[i].VolumeSource)
	}
}

func (v *visitor) container(list string, container *corev1.Container) {
	for _, env := range container.Env {
		v.mention(field{list, "env", env.Name}, env.Value)
		if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
			v.local(field{list, "env", env.Name}, env.ValueFrom.SecretKeyRef.Name)
		}
	}
	for _, source := range container.EnvFrom {
		if source.SecretRef != nil {
			v.local(field{list, "envFrom"}, source.SecretRef.Name)
		}
	}
	v.words(field{list, "args"}, slices.Concat(container.Command, container.Args)...)
}

func (v *visitor) volume(source *corev1.VolumeSource) {
	optional := func(kind string, reference *corev1.LocalObjectReference) {
		if reference != nil {
			v.local(field{"volumes", kind}, reference.Name)
		}
	}
	// Validation allows one source for each volume.
	switch {
	case source.Secret != nil:
		v.local(field{"volumes.secret"}, source.Secret.SecretName)
	case source.Projected != nil:
		for _, projection := range source.Projected.Sources {
			if projection.Secret != nil {
				optional("projected", &projection.Secret.LocalObjectReference)
			}
		}
	case source.CSI != nil:
		optional("csi", source.CSI.NodePublishSecretRef)
		v.driverParameters("volumes.csi.volumeAttributes", source.CSI.VolumeAttributes)
	case source.Ephemeral != nil && source.Ephemeral.VolumeClaimTemplate != nil:
		claim := source.Ephemeral.VolumeClaimTemplate
		v.claimSpec("volumes.ephemeral", claim.Annotations, &claim.Spec)
	case source.AzureFile != nil:
		v.local(field{"volumes.azureFile"}, source.AzureFile.SecretName)
	case source.CephFS != nil:
		optional("cephfs", source.CephFS.SecretRef)
	case source.Cinder != nil:
		optional("cinder", source.Cinder.SecretRef)
	case source.FlexVolume != nil:
		optional("flexVolume", source.FlexVolume.SecretRef)
	case source.ISCSI != nil:
		optional("iscsi", source.ISCSI.SecretRef)
	case source.RBD != nil:
		optional("rbd", source.RBD.SecretRef)
	case source.ScaleIO != nil:
		optional("scaleIO", source.ScaleIO.SecretRef)
	case source.StorageOS != nil:
		optional("storageos", source.StorageOS.SecretRef)
	}
}
