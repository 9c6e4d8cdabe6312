package refs

import (
	"cmp"
	"os"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

func (v *visitor) persistentVolume(spec *corev1.PersistentVolumeSpec) {
	// An unbound volume could go to a claim in any namespace.
	claimNamespace := ptr.Deref(spec.ClaimRef, corev1.ObjectReference{}).Namespace
	optional := func(path string, reference *corev1.SecretReference) {
		if reference != nil {
			v.named(field{path}, cmp.Or(reference.Namespace, claimNamespace), reference.Name)
		}
	}
	switch {
	case spec.CSI != nil:
		optional("csi.controllerPublishSecretRef", spec.CSI.ControllerPublishSecretRef)
		optional("csi.controllerExpandSecretRef", spec.CSI.ControllerExpandSecretRef)
		optional("csi.nodeStageSecretRef", spec.CSI.NodeStageSecretRef)
		optional("csi.nodePublishSecretRef", spec.CSI.NodePublishSecretRef)
		optional("csi.nodeExpandSecretRef", spec.CSI.NodeExpandSecretRef)
		v.driverParameters("csi.volumeAttributes", spec.CSI.VolumeAttributes)
	case spec.AzureFile != nil:
		optional(
			"azureFile",
			&corev1.SecretReference{
				Name:      spec.AzureFile.SecretName,
				Namespace: ptr.Deref(spec.AzureFile.SecretNamespace, ""),
			},
		)
	case spec.CephFS != nil:
		optional("cephfs", spec.CephFS.SecretRef)
	case spec.Cinder != nil:
		optional("cinder", spec.Cinder.SecretRef)
	case spec.FlexVolume != nil:
		optional("flexVolume", spec.FlexVolume.SecretRef)
	case spec.ISCSI != nil:
		optional("iscsi", spec.ISCSI.SecretRef)
	case spec.RBD != nil:
		optional("rbd", spec.RBD.SecretRef)
	case spec.ScaleIO != nil:
		optional("scaleIO", spec.ScaleIO.SecretRef)
	case spec.StorageOS != nil && spec.StorageOS.SecretRef != nil:
		optional("storageos",
			&corev1.SecretReference{Name: spec.StorageOS.SecretRef.Name, Namespace: spec.StorageOS.SecretRef.Namespace})
	}
}

func (v *visitor) claimSpec(path string, annotations map[string]string, spec *corev1.PersistentVolumeClaimSpec) {
	v.annotations(path+".annotations", annotations)
	v.typedReference(field{path, "dataSource"}, spec.DataSource)
	if source := spec.DataSourceRef; source != nil && source.Kind == "Secret" {
		v.named(field{path, "dataSourceRef"}, ptr.Deref(source.Namespace, v.object.Namespace), source.Name)
	}
}

// template is a class's Secret whose name depends on the claim, such as ${pvc.name}-key.
type template struct {
	class           inventory.Object
	field           field
	namespace, name string
}

// claim is a PersistentVolumeClaim or a VolumeSnapshot, as the values of a template's variables.
type claim struct {
	class     string
	variables map[string]string
}

var secretNameKey = regexp.MustCompile(`(?i)^(.*secret[-_]?)name$`)

// driverParameters reads pairs such as csi.storage.k8s.io/node-stage-secret-name and
// -namespace, or adminSecretName and adminSecretNamespace.
func (v *visitor) driverParameters(path string, parameters map[string]string) {
	for key, name := range parameters {
		match := secretNameKey.FindStringSubmatch(key)
		if match == nil {
			if !containsFold(key, "namespace") {
				v.mention(field{path, key}, name)
			}
			continue
		}
		namespace := v.object.Namespace
		for other, value := range parameters {
			if strings.EqualFold(other, match[1]+"namespace") {
				namespace = value
			}
		}
		switch {
		case strings.Contains(name, "${"):
			v.templates = append(v.templates, template{v.object, field{path, key}, namespace, name})
		case strings.Contains(namespace, "${"): // The next claim may be in any namespace.
			v.named(field{path, key}, anyNamespace, name)
		default:
			v.named(field{path, key}, namespace, name)
		}
	}
}

func (v *visitor) persistentVolumeClaim(pvc *corev1.PersistentVolumeClaim) {
	v.claimSpec("spec", nil, &pvc.Spec)
	variables := map[string]string{
		"pvc.name": pvc.Name, "pvc.namespace": pvc.Namespace,
		"pv.name": cmp.Or(pvc.Spec.VolumeName, "pvc-"+string(pvc.UID)),
	}
	for key, value := range pvc.Annotations {
		if key != corev1.LastAppliedConfigAnnotation {
			variables["pvc.annotations['"+key+"']"] = value
		}
	}
	class := cmp.Or(pvc.Annotations[corev1.BetaStorageClassAnnotation], ptr.Deref(pvc.Spec.StorageClassName, ""))
	v.claims = append(v.claims, claim{class, variables})
}

func (v *visitor) volumeSnapshot(snapshot *unstructured.Unstructured) {
	content := cmp.Or(text(snapshot, "status", "boundVolumeSnapshotContentName"),
		"snapcontent-"+string(snapshot.GetUID()))
	v.claims = append(v.claims, claim{text(snapshot, "spec", "volumeSnapshotClassName"), map[string]string{
		"volumesnapshot.name": snapshot.GetName(), "volumesnapshot.namespace": snapshot.GetNamespace(),
		"volumesnapshotcontent.name": content,
	}})
}

func (f *Finder) resolveTemplates() {
	for _, t := range f.templates {
		v := f.visit(t.class)
		for _, c := range f.claims {
			// A claim without a class may yet be given the default one.
			if c.class == t.class.Name || c.class == "" {
				value := func(variable string) string { return c.variables[variable] }
				v.named(t.field, os.Expand(t.namespace, value), os.Expand(t.name, value))
			}
		}
	}
}
