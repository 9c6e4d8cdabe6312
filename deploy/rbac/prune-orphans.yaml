# Bind these with a ClusterRoleBinding even for a run in one namespace: references are sought
# everywhere. Listing Secrets gives access to their values, so both roles are powerful.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-prune-orphans
rules:
  # Any custom resource may name a Secret, including those installed after this role.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
  # get is for the backup; patch is for expiries and marks.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch, delete]
---
# Enough for --dry-run and --explain.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-prune-orphans-dry-run
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
