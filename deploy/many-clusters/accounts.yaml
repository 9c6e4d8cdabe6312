# The accounts that the two jobs log in as. Apply this in each cluster that they look after, with
# deploy/rbac/ and deploy/cronjobs/namespace.yaml. rotate-keys is as good as cluster-admin there,
# and doctor-all-contexts can read every Secret.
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
  name: doctor-all-contexts
  namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-secrets-doctor-all-contexts
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-doctor
subjects:
  - kind: ServiceAccount
    name: doctor-all-contexts
    namespace: kubectl-secrets
