#!/usr/bin/env bash
# The library's rows: in an nginx worker, from C, on Lua 5.4, and with Redis.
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

redis_port=$(free_port)
export RUNTIME_DIR REDIS_URL=redis://127.0.0.1:$redis_port
ulimit -n "$(ulimit -Hn)"
redis-server --bind 127.0.0.1 --port "$redis_port" --save '' --dir "$prefix" > /dev/null &
redis=$!
trap 'clean_up; kill -KILL $redis; rm -rf "$RUNTIME_DIR"' EXIT

redis_info() {
    redis-cli -h 127.0.0.1 -p "$redis_port" INFO | awk -F '[:\r]' "/^($1):/ { sum += \$2 } END { print sum }"
}

port=$(free_port)
url=http://127.0.0.1:$port
start_nginx "$url/bare" < <(sed "s/:PORT/:$port/" "$top/bench/library.conf")
curl -fsS --noproxy '*' "$url/calls"

tail_latency() {
    wrk -t1 -c4 -d1s -s "$top/bench/tail.lua" "$url/$2" | sed -n "s/^p99.9 /$1 /p"
}

# The median of nine alternating runs each.
for _ in {1..9}; do
    tail_latency bare bare
    tail_latency mark id
    tail_latency lease leased
    kill -STOP "$redis"
    tail_latency hung leased
    kill -CONT "$redis"
done | sort -k2n | awk '++runs[$1] == 5 { us[$1] = $2 } END {
    printf "Request latency at the 99.9th percentile: no ID; the mark; a lease; a lease with Redis hung"
    printf "\t%d; %d; %d; %d µs\n", us["bare"], us["mark"], us["lease"], us["hung"] }'

"$native" calls "$RUNTIME_DIR"
LUA_PATH="$top/lua/?.lua;$top/bench/?.lua" LUA_CPATH="$top/target/lua/5.4/?.so" lua5.4 "$top/bench/plain.lua" "$RUNTIME_DIR"

redis-benchmark -h 127.0.0.1 -p "$redis_port" -n 300000 --csv EVAL "return redis.call('INCR', KEYS[1])" 1 counter |
    awk -F '"' 'END { printf "A central counter in Redis (`EVAL`, 50 clients on loopback)\t%d IDs a second, %d µs each\n", $4, $6 * 1000 }'

coproc holders { "$native" holders "$RUNTIME_DIR" "$REDIS_URL" 2> "$prefix/logs/holders.log"; }
head -n 1 <&"${holders[0]}"
cpu=$(redis_info 'used_cpu_sys|used_cpu_user') commands=$(redis_info total_commands_processed)
sleep 10
awk -v cpu="$(redis_info 'used_cpu_sys|used_cpu_user')" -v commands="$(redis_info total_commands_processed)" "BEGIN {
    printf \"Their load on Redis\t%.1f%% of a core, %d commands a second\n\", (cpu - $cpu) * 10, (commands - $commands) / 10 }"
input=${holders[1]}
exec {input}>&-
# shellcheck disable=SC2154 # coproc sets it
wait "$holders_PID"

printf 'Size of libsnowflake.so\t%d KiB\n' $(($(wc -c < "$top/target/release/libsnowflake.so") / 1024))
