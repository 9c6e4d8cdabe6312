# Prints what is public in files and folders. Only what is known to be public gets out: all else stays on the node.
# Arguments: the text that stands for a private key, then the paths.
# Each line of the output is a state, the mode, and the path and the content in base64.
withheld=$1
shift
cr=$(printf '\r')
newline='
'

encode() { base64 | tr -d '\n'; }

# Keeps whole blocks of certificates and public keys.
public_blocks() {
	block=
	while IFS= read -r line || [ -n "$line" ]; do
		line=${line%"$cr"}
		case $line in
		*BEGIN*'PRIVATE KEY-----'*) block= && printf '%s\n' "$withheld" ;;
		'-----BEGIN CERTIFICATE-----' | '-----BEGIN PUBLIC KEY-----' | '-----BEGIN RSA PUBLIC KEY-----') block=$line ;;
		'-----END CERTIFICATE-----' | '-----END PUBLIC KEY-----' | '-----END RSA PUBLIC KEY-----')
			[ -z "$block" ] || printf '%s\n%s\n' "$block" "$line"
			block=
			;;
		*[!A-Za-z0-9+/=]*) block= ;;
		*) [ -z "$block" ] || block=$block$newline$line ;;
		esac
	done
}

# A kubeconfig is read only if each line is one of these fields with a plain value, as kubeadm writes them.
fields='apiVersion|kind|preferences|current-context|clusters?|contexts?|users?|name|namespace|server|tls-server-name'
fields="$fields|(certificate-authority|client-certificate|client-key)(-data)?|token"
plain_line="^[ -]*(($fields):( +([][A-Za-z0-9+/=:@._\"-]*|[{][}]))?)?[[:space:]]*\$"

public_kubeconfig() {
	while IFS= read -r line || [ -n "$line" ]; do
		field=${line%%:*}
		case $field in
		*client-key-data | *token) printf '%s: %s\n' "$field" "$(printf '%s\n' "$withheld" | encode)" ;;
		*-data)
			value=$(printf %s "${line#*:}" | tr -d ' "\r' | base64 -d 2>/dev/null | public_blocks | encode)
			printf '%s: "%s"\n' "$field" "$value"
			;;
		*) printf '%s\n' "$line" ;;
		esac
	done
}

describe() {
	state=redacted mode=0 content=
	if [ -f "$1" ]; then
		mode=$(stat -L -c %a -- "$1") || exit
		case $1 in
		/etc/kubernetes/manifests/kube-* | /etc/kubernetes/manifests/etcd*)
			if grep -q -e 'PRIVATE KEY' -e LS0tLS1CRUdJTi -e EncryptionConfig -- "$1"; then
				state=withheld
			else
				state=whole content=$(encode <"$1")
			fi
			;;
		*.conf)
			if grep -q -v -E -e "$plain_line" -- "$1"; then
				state=withheld
			else
				content=$(public_kubeconfig <"$1" | encode)
			fi
			;;
		*)
			if grep -q -e -----BEGIN -- "$1"; then content=$(public_blocks <"$1" | encode); fi
			if [ -z "$content" ] && [ -s "$1" ]; then state=opaque; fi
			;;
		esac
	elif [ -e "$1" ]; then
		state=other
	elif [ -L "$1" ] && target=$(readlink -- "$1") && [ -z "${target##/*}" ] && [ "${target%/*}" != "${1%/*}" ]; then
		state=link
	else
		state=absent
	fi
	printf '%s %s %s %s\n' "$state" "$mode" "$(printf %s "$1" | encode)" "$content"
}

walk() {
	describe "$1"
	[ -d "$1" ] && [ ! -L "$1" ] || return 0
	for entry in "$1"/*; do
		if [ -e "$entry" ] || [ -L "$entry" ]; then walk "$entry"; fi
	done
}

for path in "$@"; do
	case $path in
	*/) walk "${path%/}" ;;
	*) describe "$path" ;;
	esac
done
