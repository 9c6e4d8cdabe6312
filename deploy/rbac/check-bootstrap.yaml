# For Cluster API, on the management cluster. Listing Secrets shows their values.
# A RoleBinding is enough for one namespace. With a ClusterRoleBinding, the check also finds a Secret
# that was put in the wrong one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-check-bootstrap
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list]
  # To tell a mistyped namespace from an empty one. Without it, that is reported as unverified.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, clusterclasses, machines, machinesets, machinedeployments, machinepools]
    verbs: [list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources:
      - kubeadmcontrolplanes
      - kubeadmcontrolplanetemplates
      - kthreescontrolplanes
      - kthreescontrolplanetemplates
      - rke2controlplanes
      - rke2controlplanetemplates
    verbs: [list]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources:
      - kubeadmconfigs
      - kubeadmconfigtemplates
      - kthreesconfigs
      - kthreesconfigtemplates
      - rke2configs
      - rke2configtemplates
    verbs: [list]
---
# For --kops-state or --terraform with --context, on the kOps cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-check-bootstrap-kops
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-root-ca.crt]
    verbs: [get]
---
# For --nodes, together with kubectl-secrets-node-access from nodes.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-secrets-check-bootstrap-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
