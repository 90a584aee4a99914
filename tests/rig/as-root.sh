#!/bin/sh
# Runs a command as root, for the tests that need several users. Anyone else becomes root of a user namespace,
# whose other users are their subordinate IDs. Where that cannot be had the command runs as it is, and those
# tests fail with the reason.
#
#   tests/rig/as-root.sh cargo test --test faults
set -eu

if [ "$(id -u)" != 0 ] && unshare --map-root-user --map-auto true 2> /dev/null; then
    exec unshare --map-root-user --map-auto "$@"
fi
exec "$@"
