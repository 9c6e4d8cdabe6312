# Process 1 of a node. It ends when standard input closes, and takes every process and mount with it.
# Arguments: the node's name, its address, its Pods' subnet, the folder for its logs.
set -eu
mount --make-rprivate /
mount -t proc proc /proc
echo "$1" >/proc/sys/kernel/hostname

mount --bind "$4" /var/log
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mkdir /run/etc /run/etc-work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work /etc
mkdir -p /etc/kubernetes /etc/cni/net.d
mount -t tmpfs tmpfs /etc/kubernetes
mount -t tmpfs tmpfs /etc/cni/net.d
mkdir /etc/kubernetes/manifests
mount --make-rshared /

# These belong to the whole machine. The kubelet leaves alone those that already look right to it.
pretend() {
	[ -e "/proc/sys/$1" ] || return 0
	echo "$2" >"/run/sysctl-${1##*/}"
	mount --bind "/run/sysctl-${1##*/}" "/proc/sys/$1"
}
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0

cat >/etc/cni/net.d/bridge.conflist <<EOF
{"name": "bridge", "cniVersion": "1.0.0", "plugins": [
  {"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "$3"}}]}
EOF
cat >/run/containerd.toml <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "test.invalid/pause:local"
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
EOF
containerd --config /run/containerd.toml >/var/log/containerd.log 2>&1 &

# As under systemd, the kubelet fails until kubeadm has written its files, and is started again.
while sleep 0.5; do
	[ -e /var/lib/kubelet/config.yaml ] || continue
	kubelet --node-ip="$2" --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
		--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf >>/var/log/kubelet.log 2>&1 &
	echo $! >/run/kubelet.pid
	wait $! || true
done &

# Waiting, unlike reading, also reaps orphans.
exec 3<&0
cat <&3 &
wait $!
