# Whoever can create a Pod here can use the jobs' accounts, and so read every Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-secrets
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
