# doctor. It can write nothing, and can neither start a Pod nor connect to one. It can read every
# Secret, since RBAC has no verb for metadata alone. Bind it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-doctor
rules:
  # Any resource may name a Secret or serve a certificate.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
  # Each Secret is read once, to count them by key.
  - apiGroups: [""]
    resources: [secrets, namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubectl-secrets-history, kubectl-secrets-keys, kubeadm-config, shoot-info]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-secrets-rotation, kubectl-secrets-keys]
    verbs: [get]
  # The encrypted copy of the config is in one of these if the config covers ConfigMaps and Leases.
  - apiGroups: ["", rbac.authorization.k8s.io]
    resources: [serviceaccounts, roles]
    resourceNames: [kubectl-secrets-keys]
    verbs: [get]
  - nonResourceURLs: [/metrics, /flagz]
    verbs: [get]
