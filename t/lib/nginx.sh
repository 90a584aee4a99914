#!/bin/sh
# nginx, in a mount namespace where the library's default folders are empty. So no spec can touch the real ones.
set -eu

if [ "${1:-}" != --inside ]; then
    [ "$(id -u)" != 0 ] || exec unshare --mount "$0" --inside "$@"
    # Anyone else may mount only in a user namespace.
    exec unshare --mount --map-current-user --keep-caps "$0" --inside "$@"
fi
shift

for folder in /dev/shm:1777 /var/tmp:1777 /var/lib:755; do
    path=${folder%:*}
    # The tests' own files must stay in sight.
    case " $0 ${DEPS:-} ${TMPDIR:-}" in
        *" $path"*) ;;
        *) mount -t tmpfs -o "mode=${folder#*:}" none "$path" ;;
    esac
done
exec setpriv --inh-caps=-all --ambient-caps=-all nginx "$@"
