#!/usr/bin/env bash
# The library's rows: in an nginx worker, from C, and on Lua 5.4.
# Prints `work<TAB>ours<TAB>peer<TAB>peer's` in nanoseconds, or `work<TAB>figure`.
set -euo pipefail

# shellcheck source=tools/server.sh
. "$(dirname "$0")/../tools/server.sh"

cargo build --quiet --release --locked --manifest-path "$top/bench/native/Cargo.toml" --target-dir "$top/target/bench"
native=$top/target/bench/release/snowflake-bench
read -ra flags <<< "$(pkg-config --cflags luajit)"
cc -O2 -shared -fPIC "${flags[@]}" "$top/bench/minimal.c" -o "$prefix/lualib/minimal.so"
install -m 644 "$top"/bench/{measure,worker}.lua "$prefix/lualib"
# The shared state belongs in memory, as it is by default.
RUNTIME_DIR=$(mktemp -d -p /dev/shm)
chmod 1777 "$RUNTIME_DIR"
export RUNTIME_DIR
trap 'clean_up; rm -rf "$RUNTIME_DIR"' EXIT

port=$(free_port)
url=http://127.0.0.1:$port
start_nginx "$url/bare" < <(sed "s/:PORT/:$port/" "$top/bench/library.conf")
curl -fsS --noproxy '*' "$url/calls"

"$native" calls "$RUNTIME_DIR"
LUA_PATH="$top/lua/?.lua;$top/bench/?.lua" LUA_CPATH="$top/target/lua/5.4/?.so" lua5.4 "$top/bench/plain.lua" "$RUNTIME_DIR"

printf 'Size of libsnowflake.so\t%d KiB\n' $(($(wc -c < "$top/target/release/libsnowflake.so") / 1024))
