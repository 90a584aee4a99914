# shellcheck shell=bash
# Sourced by the benchmarks that time a request. They measure the worker's own use of the processor.

ROUNDS=${ROUNDS:-31}

# cpu_ns PID
cpu_ns() {
    awk '{ ns += $1 } END { printf "%.0f", ns }' /proc/"$1"/task/*/schedstat
}

# short_run WORKER URL HOST: prints the worker's nanoseconds a request. wrk counts in seconds, but reports when
# interrupted.
short_run() {
    local before report
    before=$(cpu_ns "$1")
    report=$(timeout --preserve-status -s INT 0.28 wrk -t1 -c16 -H "Host: $3" "$2")
    if [[ $report == *Non-2xx* ]]; then
        echo "$report" >&2
        exit 1
    fi
    echo $((($(cpu_ns "$1") - before) / $(awk '/requests in/ { print $1 }' <<< "$report")))
}

median() {
    xargs -n1 <<< "$1" | sort -n | sed -n "$((ROUNDS / 2 + 1))p"
}

# time_added MASTER URL BASE HOST...: times the one worker of that nginx on each virtual host. It sets
# added[HOST] to the nanoseconds that HOST adds to a request for BASE, and added[BASE] to those of BASE in all.
time_added() {
    local url=$2 base=$3 worker round name
    local -A ns rounds
    worker=$(xargs < "/proc/$1/task/$1/children")
    shift 3

    # Each run is compared with the base of its own round, which cancels the machine's drift.
    for ((round = 0; round < ROUNDS; round++)); do
        for name in $(shuf -e "$base" "$@"); do
            ns[$name]=$(short_run "$worker" "$url" "$name")
        done
        rounds[$base]+="${ns[$base]} "
        for name; do
            rounds[$name]+="$((ns[$name] - ns[$base])) "
        done
    done
    for name in "$base" "$@"; do
        # shellcheck disable=SC2004,SC2034 # the caller declares it as an associative array
        added[$name]=$(median "${rounds[$name]}")
    done
}
