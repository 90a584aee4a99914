#!/bin/sh
# Prints the folder of the installed OpenResty: $OPENRESTY_PREFIX, or that of the `openresty` on PATH, or the
# usual one. Prints nothing if there is none, and fails if OPENRESTY_PREFIX names a folder without one.
set -eu

if [ -n "${OPENRESTY_PREFIX:-}" ]; then
    if [ ! -x "$OPENRESTY_PREFIX/nginx/sbin/nginx" ]; then
        echo "OPENRESTY_PREFIX is $OPENRESTY_PREFIX, which has no nginx/sbin/nginx" >&2
        exit 1
    fi
    prefix=$OPENRESTY_PREFIX
elif program=$(command -v openresty); then
    # It is a link to nginx/sbin/nginx.
    prefix=$(dirname "$(realpath "$program")")/../..
else
    prefix=/usr/local/openresty
fi
if [ -x "$prefix/nginx/sbin/nginx" ]; then
    realpath "$prefix"
fi
