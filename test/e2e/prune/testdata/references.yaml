# Each Secret that these objects name starts with "used-". The test makes all of them.
apiVersion: v1
kind: Pod
metadata: {name: pod}
spec:
  imagePullSecrets: [{name: used-pull}]
  initContainers:
    - {name: init, image: i, envFrom: [{secretRef: {name: used-init, optional: true}}]}
  containers:
    - name: spare-container
      image: i
      command: [sh, -c, "kubectl get secret/used-command -o json"]
      args: [--tls-secret=used-argument, --default-ssl-certificate=$FAR/used-far-argument]
      env:
        - {name: A, valueFrom: {secretKeyRef: {name: used-env, key: spare-key}}}
        - {name: B, value: used-literal}
  volumes:
    - {name: a, secret: {secretName: used-volume}}
    - {name: b, projected: {sources: [{secret: {name: used-projected}}]}}
    - {name: c, csi: {driver: d, nodePublishSecretRef: {name: used-inline-csi}}}
    - {name: d, azureFile: {secretName: used-azure, shareName: s}}
    - {name: e, configMap: {name: spare-config}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: template}
template: {spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: used-pod-template}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: controller}
spec:
  replicas: 0
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: used-controller}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scaled-down}
spec:
  replicas: 0
  selector: {matchLabels: {a: b}}
  template:
    metadata: {labels: {a: b}, annotations: {vault.hashicorp.com/tls-secret: used-template-annotation}}
    spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: used-deployment}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: old}
spec:
  replicas: 0
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: used-replica-set}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: stateful}
spec:
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: used-stateful-set}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemon}
spec:
  selector: {matchLabels: {a: b}}
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}], imagePullSecrets: [{name: used-daemon-set}]}}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata:
  name: stateful-1
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: stateful, uid: x, controller: true}]
revision: 1
data: {spec: {template: {$patch: replace, spec: {containers: [{name: spare-container}], imagePullSecrets: [{name: used-revision}]}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}], imagePullSecrets: [{name: used-job}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: idle}
spec:
  schedule: "@yearly"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}], imagePullSecrets: [{name: used-cron-job}]}}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: account}
secrets: [{name: used-account}]
imagePullSecrets: [{name: used-account-pull}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: ingress
  annotations: {nginx.ingress.kubernetes.io/auth-secret: $FAR/used-far-annotation}
spec:
  tls: [{secretName: used-ingress}]
  defaultBackend: {resource: {kind: Secret, name: used-backend}}
---
apiVersion: v1
kind: Service
metadata:
  name: spare-service
  annotations: {service.beta.openshift.io/serving-cert-secret-name: used-service}
spec: {clusterIP: None}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: spare-config
  ownerReferences: [{apiVersion: v1, kind: Secret, name: used-owner, uid: x}]
data:
  values.yaml: |
    database:
      existingSecret: used-config-text
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: role}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [used-role], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [spare-config], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $NS}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [used-far-cluster-role], verbs: [get]}]
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: $NS
  annotations:
    volume.kubernetes.io/provisioner-deletion-secret-name: used-far-deletion
    volume.kubernetes.io/provisioner-deletion-secret-namespace: $FAR
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  csi: {driver: d, volumeHandle: h, nodeStageSecretRef: {namespace: $FAR, name: used-far-volume}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: $NS}
provisioner: d
parameters:
  csi.storage.k8s.io/provisioner-secret-name: used-far-class
  csi.storage.k8s.io/provisioner-secret-namespace: ${pvc.namespace}
  csi.storage.k8s.io/node-stage-secret-name: ${pvc.name}
  csi.storage.k8s.io/node-stage-secret-namespace: ${pvc.namespace}
  csi.storage.k8s.io/node-publish-secret-name: ${pvc.annotations['example.com/key']}
  csi.storage.k8s.io/node-publish-secret-namespace: $FAR
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: used-claim-name, annotations: {example.com/key: used-far-claim-annotation}}
spec: {storageClassName: $NS, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NS, annotations: {cert-manager.io/inject-ca-from-secret: $NS/used-injected}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NS}
spec: {policyName: absent, validationActions: [Audit], paramRef: {namespace: $NS, name: used-parameter, parameterNotFoundAction: Allow}}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: used-own-name}
spec:
  credential: used-any-string
  deeply: [{nested: [{list: [used-nested]}]}]
  certificateRefs: [{namespace: $FAR, name: used-far-reference}]
  source: $FAR/used-far-qualified
status: {lastIssued: used-status}
---
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata: {name: $NS}
spec: {acme: {privateKeySecretRef: {name: used-far-issuer}}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: gateway}
spec: {servers: [{tls: {credentialName: used-far-credential}}]}
---
apiVersion: v1
kind: Event
metadata: {name: event}
involvedObject: {kind: Secret, namespace: $NS, name: spare-event}
message: secret spare-event was read
