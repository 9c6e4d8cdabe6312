# reencrypt without a config. The run reports verified: false.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-reencrypt
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, patch]
  # The history. Without these, a run warns and goes on.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubectl-secrets-history]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
# status. It gives no access to Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-status
rules:
  - nonResourceURLs: [/metrics, /flagz]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-secrets-rotation]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # The history, and the cluster's UID.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubectl-secrets-history]
    verbs: [get]
  # Whether the keys have an encrypted copy. It may be in an object of any of these kinds.
  - apiGroups: ["", coordination.k8s.io, rbac.authorization.k8s.io]
    resources: [configmaps, leases, roles, serviceaccounts]
    resourceNames: [kubectl-secrets-keys]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
# prepare, rotate, reencrypt, rotate-keys, enable, disable and backup. For each further
# resource that the config names, add get, list and patch.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-rotate
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, patch]
  - nonResourceURLs: [/metrics, /flagz]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-secrets-rotation]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # The encrypted copy of the keys, once backup has run. It may be in an object of any of these kinds.
  - apiGroups: ["", coordination.k8s.io, rbac.authorization.k8s.io]
    resources: [configmaps, leases, roles, serviceaccounts]
    resourceNames: [kubectl-secrets-keys]
    verbs: [get, create, patch]
  # The history. Without these, a run warns and goes on.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubectl-secrets-history]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
# In addition before Kubernetes 1.34, on k3s and RKE2, and for status --probe.
# Bind it with a RoleBinding in kube-system.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-probe
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, delete]
---
# For a secret:// location. Bind it in the cluster that holds the config, with a
# RoleBinding in the Secret's namespace. For prune-backups, add delete.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-config-holder
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, update, create, list]
  # An API server that is silent counts until its Pod is seen to be gone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
