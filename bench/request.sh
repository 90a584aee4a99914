#!/usr/bin/env bash
# The worker CPU time that request IDs add to a request, beside nginx's own $request_id.
# Prints a line per row: work, our nanoseconds, the peer's name, the peer's nanoseconds.
set -euo pipefail

# shellcheck source=tools/server.sh
. "$(dirname "$0")/../tools/server.sh"

ROUNDS=${ROUNDS:-31}
read -ra contestants <<< "$(sed -n 's/.*server_name \(.*\);/\1/p' "$top/bench/request.conf" | xargs)"

# The peer logs the same line, with $request_id and with nothing decoded.
# shellcheck disable=SC2016 # these are nginx's variables
sed -n '/^log_format/,$ { s/log_format snowflake/log_format peer/; s/$snowflake_id/$request_id/
    s/$snowflake_[a-z]*//g; p }' "$prefix/conf/snowflake.conf" > "$prefix/conf/peer.conf"

port=$(free_port)
url=http://127.0.0.1:$port/
start_nginx "$url" < <(sed "s/:PORT/:$port/" "$top/bench/request.conf")
worker=$(xargs < "/proc/$master/task/$master/children")

cpu_ns() {
    awk '{ ns += $1 } END { printf "%.0f", ns }' /proc/"$worker"/task/*/schedstat
}

# Prints the nanoseconds per request of one short run. wrk counts in seconds, but reports when interrupted.
run() {
    local before report
    before=$(cpu_ns)
    report=$(timeout --preserve-status -s INT 0.28 wrk -t1 -c16 -H "Host: $1" "$url")
    if [[ $report == *Non-2xx* || -s $prefix/logs/error.log ]]; then
        cat - "$prefix/logs/error.log" <<< "$report" >&2
        return 1
    fi
    echo $((($(cpu_ns) - before) / $(awk '/requests in/ { print $1 }' <<< "$report")))
}

# Each run is compared with the bare server of its own round, which cancels the machine's drift.
declare -A ns added
for ((round = 0; round < ROUNDS; round++)); do
    for name in $(shuf -e "${contestants[@]}"); do
        ns[$name]=$(run "$name")
    done
    for name in "${contestants[@]}"; do
        added[$name]+="$((ns[$name] - ns[bare])) "
    done
done

median() {
    xargs -n1 <<< "${added[$1]}" | sort -n | sed -n "$((ROUNDS / 2 + 1))p"
}

row() {
    printf '%s\t%s\t%s\t%s\n' "$1" "$(median "$2")" "$3" "$(median "$4")"
}

row "Added to a request: \`request.start()\` and \`add_header\`" our_header "\`add_header \$request_id\`" peer_header
row "The same with \`request.header_filter()\` instead" our_filter "\`add_header \$request_id\`" peer_header
row "The first, decoded into the JSON log" our_log "the same log line with \`\$request_id\`" peer_log
