# Bind either role with a ClusterRoleBinding, or with a RoleBinding for the Secrets of one
# namespace. --update-copies, -A and clusters with Istio need the former.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-sync-cert
rules:
  # list: for copies, and to name the Secret that holds a wrongly served certificate.
  # create: only for --create.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, update, create]
  - apiGroups: [""]
    resources: [pods, services, events]
    verbs: [list]
  # patch: only to make ingress-gce sync.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, patch]
  # patch: only for --restart.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, referencegrants]
    verbs: [list]
  - apiGroups: [networking.istio.io]
    resources: [gateways]
    verbs: [list]
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [list]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [list]
---
# For --check and --dry-run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-sync-cert-check
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods, services, events]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, referencegrants]
    verbs: [list]
  - apiGroups: [networking.istio.io]
    resources: [gateways]
    verbs: [list]
  - apiGroups: [route.openshift.io]
    resources: [routes]
    verbs: [list]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [list]
