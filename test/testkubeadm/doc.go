// Package testkubeadm runs a throwaway kubeadm cluster on one Linux machine, as root, with no
// Docker and no registry. Each node is a set of namespaces with its own containerd and kubelet,
// on a network that has no route out. Kubernetes comes from conda-forge; the machine
// needs containerd, runc, the CNI plugins, iproute2, iptables and a static busybox.
package testkubeadm
