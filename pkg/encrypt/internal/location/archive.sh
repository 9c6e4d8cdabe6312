# Looks after the backups of a file, and the list of their recipients.
# Arguments: the action; path; backup folder; then what the action says.
set -eu
umask 077
target=$(readlink -f -- "$2") || target=$2
name=$(basename -- "$target")
beside=$(dirname -- "$target")
backups=${3:-$beside}

# receive FOLDER SHA-256 puts standard input into $temp.
receive() {
	mkdir -p -- "$1"
	temp=$(mktemp -- "$1/.$name.tmp-XXXXXXXX")
	trap 'rm -f -- "$temp"' EXIT
	cat >"$temp"
	[ "$(sha256sum <"$temp")" = "$2  -" ] || { echo "the file did not arrive whole" >&2; exit 1; }
	sync -- "$temp"
}

# keep PATH SHA-256 never overwrites: after a broken stream, the file may be there.
keep() {
	receive "$(dirname -- "$1")" "$2"
	[ -e "$1" ] || ln -- "$temp" "$1"
	sync -- "$(dirname -- "$1")"
	printf '\nkubectl-secrets-archive %s\n' "$1"
}

case $1 in
save) # suffix, SHA-256
	keep "$backups/$name.$4" "$5"
	;;
twin) # path, SHA-256
	keep "$4" "$5"
	cat <"$4"
	;;
remember) # SHA-256
	receive "$beside" "$4"
	chmod 644 "$temp"
	mv -f -- "$temp" "$target.recipients"
	sync -- "$beside"
	printf '\nkubectl-secrets-archive \n'
	;;
recipients)
	if [ -e "$target.recipients" ]; then
		printf '\nkubectl-secrets-archive %s %s\n' "$(stat -L -c %a -- "$beside")" "$(stat -L -c %a -- "$target.recipients")"
		cat <"$target.recipients"
	else
		printf '\nkubectl-secrets-archive 0 0\n'
	fi
	;;
list)
	printf '\nkubectl-secrets-archive %s\n' "$name"
	[ "$(readlink -f -- "$backups")" != "$beside" ] || beside=
	for dir in "$backups" ${beside:+"$beside"}; do
		[ ! -e "$dir" ] || ls -- "$dir" >/dev/null # A folder that we may not read is not empty.
		for file in "$dir/$name".backup-*; do
			[ -f "$file" ] && [ ! -L "$file" ] || continue
			size=$(wc -c <"$file")
			printf '%d %s\n' "$size" "$file"
			cat <"$file"
		done
	done
	printf 'end\n'
	;;
remove) # path
	rm -f -- "$4"
	printf '\nkubectl-secrets-archive %s\n' "$4"
	;;
worktree)
	case $backups in /*) dir=$backups ;; *) dir=$PWD/$backups ;; esac
	while [ ! -e "$dir/.git" ] && [ "$dir" != / ]; do dir=$(dirname -- "$dir"); done
	[ -e "$dir/.git" ] || dir=
	printf '\nkubectl-secrets-archive %s\n' "$dir"
	;;
esac
