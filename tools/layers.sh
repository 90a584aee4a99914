#!/bin/sh
# Fails if a module of the library uses one of a higher layer. src/lib.rs describes the layers.
set -eu
cd "$(dirname "$0")/../src"

# From the top down. Names that start with a capital are those that lib.rs takes from `generator`.
LAYERS='ffi lua
request inspect
generator [A-Z][a-z]+
lease
host
protocol atomic
background log os user
id options stats error'

for path in *; do
    module=${path%.rs}
    case $module in bin | lib) continue ;; esac
    echo "$LAYERS" | grep -qw "$module" || { echo "src/$path is in no layer of $0" >&2 && exit 1; }
    above=$(echo "$LAYERS" | sed "/\b$module\b/,\$d" | xargs | tr ' ' '|')
    # Both `crate::host::State` and `crate::{host, os}`.
    if [ -n "$above" ] && grep -rnE "crate::(\{([^{}]*, )?)?($above)\b" "$path"; then
        echo "src/$path uses a layer above its own" >&2
        exit 1
    fi
done
