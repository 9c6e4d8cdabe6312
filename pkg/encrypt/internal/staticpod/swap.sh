# Swaps in the API server's new manifest, and puts the old one back if the server does not return.
# Arguments: the manifest, its SHA-256, the new one's path and SHA-256, where to keep the old one,
# the server's /readyz, the seconds to wait, the encryption config and its SHA-256, the node's logs, and
# the address that the running server must answer at.
set -eu
manifest=$1 old=$2 staged=$3 new=$4 kept=$5 url=$6 seconds=$7 config=$8 config_hash=$9 logs=${10} before=${11}
holds() { [ "$(sha256sum <"$1")" = "$2  -" ]; }
fail() { echo "$2" >&2; exit "$1"; }
ready() { curl --silent --show-error --fail --insecure --globoff --noproxy '*' --max-time 5 "$1"; }
install() {
	sync "$1"
	mv -f -- "$1" "$manifest"
	sync "${manifest%/*}"
}
trap 'rm -f -- "$staged"' EXIT

# A check that cannot pass would undo a good change.
ready "$before" >/dev/null 2>&1 || ready "$before" >/dev/null ||
	fail 45 "curl on the node cannot see that the API server is well, at $before"
holds "$manifest" "$old" && holds "$staged" "$new" || fail 45 "it changed after it was read"
holds "$config" "$config_hash" || fail 45 "$config changed after it was read"
cp -p -- "$manifest" "$kept"
sync "$kept"
install "$staged"

# Only the new server has this check.
deadline=$(($(date +%s) + seconds))
until ready "$url" 2>/dev/null | grep -q encryption-provider-config-automatic-reload; do
	if [ "$(date +%s)" -ge "$deadline" ]; then
		# Under another config, data may be encrypted that the old manifest's server could not read.
		holds "$config" "$config_hash" || fail 47 "$config has changed meanwhile"
		holds "$manifest" "$new" || fail 47 "somebody else has edited the manifest meanwhile"
		# The kubelet deletes these logs with the Pod. The newest attempt may have only just begun.
		ls -t "$logs"/pods/kube-system_kube-apiserver-*/kube-apiserver/*.log 2>/dev/null | head -n 2 |
			while read -r log; do tail -n 1 "$log" | cut -d ' ' -f 4- | cut -c -500; done >&2 || true
		install "$kept"
		exit 46
	fi
	sleep 1
done
