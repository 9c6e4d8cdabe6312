# The accounts that the two jobs log in as. Apply this in each cluster that they look after, with
# deploy/rbac/ and deploy/cronjobs/namespace.yaml. Both are as good as cluster-admin there.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rotate-keys
  namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-secrets-rotate-keys
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-rotate
subjects:
  - kind: ServiceAccount
    name: rotate-keys
    namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-secrets-rotate-keys-nodes
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-node-access
subjects:
  - kind: ServiceAccount
    name: rotate-keys
    namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-secrets-rotate-keys-probe
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-probe
subjects:
  - kind: ServiceAccount
    name: rotate-keys
    namespace: kubectl-secrets
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: status-check
  namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-secrets-status-check
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-status
subjects:
  - kind: ServiceAccount
    name: status-check
    namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-secrets-status-check-nodes
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-node-access
subjects:
  - kind: ServiceAccount
    name: status-check
    namespace: kubectl-secrets
