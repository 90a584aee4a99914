#!/bin/sh
# Writes include/snowflake.h and lua/snowflake/cdef.lua below FOLDER, from the Rust source.
#
#   tools/header.sh FOLDER
set -eu

out=${1:?name a folder}
mkdir -p "$out/include" "$out/lua/snowflake"

# cbindgen has no plain prefix for an enum's constants.
cbindgen --quiet --config include/cbindgen.toml src/lib.rs | sed -E 's/^  ([A-Z_]+ = [0-9]+,)$/  SF_\1/' \
    > "$out/include/snowflake.h"

# LuaJIT takes no directives, and would box each enum that a function returns.
{
    echo '-- Generated from the header by "make header". Do not edit.'
    echo 'return [['
    sed -e '/^\/\*/,/\*\/$/d' -e '/^#ifdef __cplusplus/,/^#endif/d' -e '/^#/d' -e '/^ *\/\//d' -e '/^$/d' \
        -e 's/^typedef enum/enum/' -e 's/^} \(SfStatus\|SfAbi\);/}; typedef int \1;/' "$out/include/snowflake.h"
    echo ']]'
} > "$out/lua/snowflake/cdef.lua"
