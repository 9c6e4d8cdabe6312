# Prints a marker line with the time of the file's last change, then its real path, then its bytes.
# Arguments: path.
set -eu
if [ ! -e "$1" ]; then
	[ ! -L "$1" ] || { echo "$1 is a link to $(readlink -- "$1"), which is out of reach: give the file's own path" >&2; exit 1; }
	# Behind a folder that we may not enter, a file only seems to be missing.
	dir=$(dirname -- "$1")
	while [ ! -e "$dir" ]; do dir=$(dirname -- "$dir"); done
	[ -x "$dir" ] || { echo "$dir: Permission denied" >&2; exit 1; }
	exit 44
fi
target=$(readlink -f -- "$1")
exec 3<"$target"
# cp -p and mv keep an older mtime, and a link can be pointed at an older file.
link_times() (
	path=$1
	while [ "$path" != "$(dirname -- "$path")" ]; do
		if [ -L "$path" ]; then
			stat -c %Z "$path"
			next=$(readlink -- "$path")
			case $next in /*) ;; *) next=$(readlink -f -- "$(dirname -- "$path")")/$next ;; esac
			link_times "$next"
		fi
		path=$(dirname -- "$path")
	done
)
# A new file in a folder sets both of its times, and moving the folder only the one.
folder_times() (
	dir=$(dirname -- "$1")
	while [ "$dir" != "$(dirname -- "$dir")" ]; do
		[ "$(stat -c %Z "$dir")" -le "$(stat -c %Y "$dir")" ] || stat -c %Z "$dir"
		dir=$(dirname -- "$dir")
	done
)
times="$(stat -c '%Y %Z' "$target") $(link_times "$1") $(folder_times "$target")"
changed=0
for time in $times; do [ "$time" -le "$changed" ] || changed=$time; done
printf '\nkubectl-secrets-copy %s\n%s\n' "$changed" "$target"
cat <&3
