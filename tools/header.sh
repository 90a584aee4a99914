#!/bin/sh
# Writes include/snowflake.h and lua/snowflake/cdef.lua below FOLDER, from the Rust source.
#
#   tools/header.sh FOLDER
set -eu

out=${1:?name a folder}
mkdir -p "$out/include" "$out/lua/snowflake"

# generate CONFIGURATION. cbindgen has no plain prefix for an enum's constants, and C no Markdown headings.
generate() {
    cbindgen --quiet --config "$1" src/lib.rs |
        sed -E -e 's/^  ([A-Z_]+ = [0-9]+,)$/  SF_\1/' -e '/^\/\/ # Safety$/d'
}

# The header is the public interface, so it leaves out the functions that only our own Lua calls.
private=$(sed -n 's/^pub .*extern "C" fn \(sf_[a-z0-9_]*\).*/"\1",/p' src/ffi/binding.rs src/ffi/request.rs | tr -d '\n')
public=$(mktemp)
trap 'rm "$public"' EXIT
sed "s/^exclude = \[/&$private/" include/cbindgen.toml > "$public"
generate "$public" > "$out/include/snowflake.h"

# LuaJIT takes no directives, and would box each enum that a function returns.
{
    echo '-- Generated from src/ffi by "make header". Do not edit.'
    echo 'return [['
    generate include/cbindgen.toml |
        sed -e '/^\/\*/,/\*\/$/d' -e '/^#ifdef __cplusplus/,/^#endif/d' -e '/^#/d' -e '/^ *\/\//d' -e '/^$/d' \
            -e 's/^typedef enum/enum/' -e 's/^} \(SfStatus\|SfAbi\);/}; typedef int \1;/'
    echo ']]'
} > "$out/lua/snowflake/cdef.lua"
