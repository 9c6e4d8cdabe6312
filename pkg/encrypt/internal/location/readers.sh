# Prints a marker line for each process on this machine whose --encryption-provider-config is the file:
# its ID, the boot time, and its start in hundredths of a second after that. Arguments: path.
for arguments in $(grep -las -e --encryption-provider-config /proc/[0-9]*/cmdline); do
	process=${arguments%/cmdline}
	given=$(tr '\0' '\n' <"$arguments" | sed -n -e 's/^--encryption-provider-config=//p' -e '/^--encryption-provider-config$/{n;p;}' | tail -n 1)
	case $given in
	/*) seen=$process/root$given ;;
	?*) seen=$process/cwd/$given ;;
	*) continue ;;
	esac
	# Only its own user sees what a process sees, and a mount of the file alone shows no replacement.
	if [ ! -d "$process/root/" ] || grep -qF "//deleted $given " "$process/mountinfo"; then seen=$given; fi
	if [ "$seen" -ef "$1" ]; then
		printf '\nkubectl-secrets-reader %s %s %s\n' "${process#/proc/}" \
			"$(sed -n 's/^btime //p' /proc/stat)" "$(sed 's/.*) //' "$process/stat" | cut -d ' ' -f 20)"
	fi
done 2>/dev/null
