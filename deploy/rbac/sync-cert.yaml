# Bind one of the first two roles with a ClusterRoleBinding, or with a RoleBinding for the Secrets
# of one namespace. --update-copies, -A, clusters with Istio and a verified result need the former.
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
  # patch: only for --restart and --restart-stale.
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
  # Without the rules below, the command does what it can and says "Not verified".
  # Only a TLS handshake is sent, but this lets the user reach any port of any Pod.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # Only to say why a renewal is stuck.
  - apiGroups: [cert-manager.io]
    resources: [certificaterequests]
    verbs: [list]
  - apiGroups: [gateway.networking.x-k8s.io]
    resources: [xlistenersets]
    verbs: [list]
  - apiGroups: [projectcontour.io]
    resources: [httpproxies]
    verbs: [list]
  - apiGroups: [traefik.io, traefik.containo.us]
    resources: [ingressroutes, ingressroutetcps, tlsstores]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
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
  # Without the rules below, the command does what it can and says "Not verified".
  # Only a TLS handshake is sent, but this lets the user reach any port of any Pod.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # Only to say why a renewal is stuck.
  - apiGroups: [cert-manager.io]
    resources: [certificaterequests]
    verbs: [list]
  - apiGroups: [gateway.networking.x-k8s.io]
    resources: [xlistenersets]
    verbs: [list]
  - apiGroups: [projectcontour.io]
    resources: [httpproxies]
    verbs: [list]
  - apiGroups: [traefik.io, traefik.containo.us]
    resources: [ingressroutes, ingressroutetcps, tlsstores]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
---
# In addition, for --update-ca-bundles. Whoever may change webhooks can take over the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-sync-cert-ca-bundles
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [patch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [patch]
