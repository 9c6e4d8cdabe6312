# Holds the cluster's network until standard input closes, which it does however the test ends,
# and then removes what the nodes leave on the machine. Arguments: the cluster's folder, our address.
set -eu
ip link set lo up
ip link add lan type bridge
ip address add "$2/24" dev lan
ip link set lan up
echo 1 >/proc/sys/net/ipv4/ip_forward
touch "$1/network.ready"
read -r _ || true

# Other clusters keep their cgroups in the same place, so ours are picked by container ID.
for id in $(cat "$1"/*/containerd.log | grep -oE '[0-9a-f]{64}' | sort -u); do
	for cgroup in /sys/fs/cgroup/k8s.io/"$id" /sys/fs/cgroup/*/k8s.io/"$id"; do
		for _ in $(seq 300); do
			if [ ! -d "$cgroup" ] || rmdir "$cgroup"; then break; fi
			sleep 0.1
		done
	done
done
rm -rf "$1"
