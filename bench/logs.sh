#!/usr/bin/env bash
# Times `snowflake annotate` and `snowflake audit` against the usual tools.
#
#   bench/logs.sh [LINES [SHAPE...]]      1,000,000 lines of every shape take about three minutes
#
# Prints "work, our ns a line, peer, its ns a line" or "work, memory", separated by tabs. Each time is the
# best of RUNS (default 2) by the wall clock. The log is made in TMPDIR and takes up to 600 bytes a line.
# shellcheck disable=SC2016 # the backquotes are Markdown
set -euo pipefail
export LC_ALL=C TZ=UTC

lines=${1:-1000000}
shapes=("${@:2}")
[ ${#shapes[@]} -gt 0 ] || shapes=(combined JSON extended syslog journal Kubernetes Docker gzip zstd pods)

here=$(dirname "$0")/logs
snowflake=${SNOWFLAKE:-$here/../../target/release/snowflake}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
log=$scratch/access.log

# Which of the fields between quotes holds the ID.
declare -A id_field=([combined]=7 [JSON]=4 [extended]=7 [syslog]=7 [journal]=18 [Kubernetes]=4 [Docker]=7
    [gzip]=4 [zstd]=4 [pods]=4)

# Runs a peer on the log's text. A compressed log is unpacked beside it, on another core.
peer() {
    case $shape in
        gzip | zstd) "$shape" -dc "$log" | "$@" ;;
        *) "$@" < "$log" ;;
    esac
}

ours_annotate() { "$snowflake" annotate "$log"; }
awk_annotate() { peer awk -f "$here/annotate.awk"; }
perl_annotate() { peer perl "$here/annotate.pl"; }
# The pods' log has findings, for which the exit status is 1.
ours_audit() { "$@" "$snowflake" audit "$log" 2> "$scratch/notes" || [ "$shape" = pods ]; }
pipe_audit() { peer cut -d '"' -f "${id_field[$shape]}" | sort | uniq -d; }

# generate LINES
generate() {
    case $shape in
        gzip | zstd) perl "$here/generate.pl" JSON "$1" | "$shape" -c ;;
        *) perl "$here/generate.pl" "$shape" "$1" ;;
    esac > "$log"
}

ns_a_line() {
    local run start
    for ((run = 0; run < ${RUNS:-2}; run++)); do
        start=$(date +%s%N)
        "$1" > /dev/null || exit
        echo $((($(date +%s%N) - start) / lines))
    done | sort -n | sed -n 1p
}

time_annotate() {
    local ours awk perl peer
    ours=$(ns_a_line ours_annotate)
    awk=$(ns_a_line awk_annotate)
    perl=$(ns_a_line perl_annotate)
    if ((awk < perl)); then peer=awk$'\t'$awk; else peer=Perl$'\t'$perl; fi
    printf '`annotate`, %s log, per line\t%s\t%s\n' "$shape" "$ours" "$peer"
}

time_audit() {
    local ours peer
    ours=$(ns_a_line ours_audit)
    peer=$(ns_a_line pipe_audit)
    printf '`audit`, %s log, per line\t%s\t`cut | sort | uniq -d`\t%s\n' "$shape" "$ours" "$peer"
}

measure_memory() {
    local watch=(env time -q -f %M -o "$scratch/peak")
    "${watch[@]}" "$snowflake" annotate "$log" > /dev/null
    printf '`annotate`, %s log: peak memory\t%s KiB\n' "$shape" "$(cat "$scratch/peak")"
    # The cap is the promise: 16 bytes a line, a thirty-second more as room to grow, and 8 MiB.
    (
        ulimit -d $((lines * 33 / 2 / 1024 + 8192))
        ours_audit "${watch[@]}" > "$scratch/report"
    )
    grep -qx "ids: $lines" "$scratch/report"
    printf '`audit`, %s log: peak memory, and the report\t%s KiB, %s bytes\n' "$shape" "$(cat "$scratch/peak")" \
        "$(wc -c < "$scratch/report")"
}

for shape in "${shapes[@]}"; do
    # The race is only fair if all three write the same, and if the peer sorts IDs.
    generate 10000
    cmp <(ours_annotate) <(awk_annotate)
    cmp <(ours_annotate) <(perl_annotate)
    [ "$(peer cut -d '"' -f "${id_field[$shape]}" | grep -cE '[0-9]{18}')" = 10000 ]

    generate "$lines"
    if [ "$shape" = pods ]; then measure_memory; else time_annotate; fi
    time_audit
done
