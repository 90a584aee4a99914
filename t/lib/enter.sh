#!/bin/sh
# Runs a command on a Machine (see Machine.pm), from inside a new mount namespace.
#
#   enter.sh ROOT CHECKOUT UID GID COMMAND...
set -eu

root=$1 checkout=$2 uid=$3 gid=$4
shift 4

# The tools and the build folder may lie inside the checkout, so they are held before it is covered.
mount --bind "$DEPS" "$root/deps"
[ -z "${BUILD_DIR:-}" ] || mount --bind "$BUILD_DIR" "$root/build"
mount -t tmpfs -o mode=755 none "$checkout"
for folder in usr/local/bin usr/local/include usr/local/lib usr/local/share var/lib var/tmp dev/shm; do
    mount --bind "$root/$folder" "/$folder"
done
mkdir -p "$DEPS"
mount --bind "$root/deps" "$DEPS"
cd "$HOME"

# A user who is root only in this namespace becomes that user again, or nginx would try to change user.
[ "$uid" = 0 ] || exec unshare --user --map-user "$uid" --map-group "$gid" "$@"
exec "$@"
