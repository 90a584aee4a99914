#!/usr/bin/env bash
# The rows for leases: what one costs a worker, and what a fleet costs each store.
# Prints `work<TAB>ours<TAB>peer<TAB>peer's` in nanoseconds, or `work<TAB>figure`.
set -euo pipefail

# shellcheck source=tools/server.sh
. "$(dirname "$0")/../tools/server.sh"

# Each of a thousand hosts has files and a connection.
ulimit -n "$(ulimit -Hn)"
cargo bench --quiet --locked --manifest-path "$top/Cargo.toml" --bench leases

install -m 644 "$top"/bench/{measure,leases}.lua "$prefix/lualib"
# The shared state belongs in memory, as it is by default.
RUNTIME_DIR=$(mktemp -d -p /dev/shm)
chmod 1777 "$RUNTIME_DIR"

redis_port=$(free_port)
export RUNTIME_DIR REDIS_URL=redis://127.0.0.1:$redis_port
redis-server --bind 127.0.0.1 --port "$redis_port" --save '' --dir "$prefix" > /dev/null &
redis=$!
# Otherwise the shell reports its end.
disown "$redis"
trap 'clean_up; kill -KILL $redis; rm -rf "$RUNTIME_DIR"' EXIT

port=$(free_port)
url=http://127.0.0.1:$port
start_nginx "$url/leased" < <(sed "s/:PORT/:$port/" "$top/bench/leases.conf")
curl -fsS --noproxy '*' "$url/calls"

tail_latency() {
    wrk -t1 -c4 -d1s -s "$top/bench/tail.lua" "$url/$2" | sed -n "s/^p99.9 /$1 /p"
}

# The median of nine alternating runs each.
for _ in {1..9}; do
    tail_latency bare bare
    tail_latency mark hand-set
    tail_latency lease leased
    kill -STOP "$redis"
    tail_latency hung leased
    kill -CONT "$redis"
done | sort -k2n | awk '++runs[$1] == 5 { us[$1] = $2 } END {
    printf "Request latency at the 99.9th percentile: no ID; the mark; a lease; a lease with Redis hung"
    printf "\t%d; %d; %d; %d µs\n", us["bare"], us["mark"], us["lease"], us["hung"] }'

redis-benchmark -h 127.0.0.1 -p "$redis_port" -n 300000 --csv EVAL "return redis.call('INCR', KEYS[1])" 1 counter |
    awk -F '"' 'END { printf "A central counter in Redis (`EVAL`, 50 clients on loopback)\t%d IDs a second, %d µs each\n", $4, $6 * 1000 }'
