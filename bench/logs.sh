#!/usr/bin/env bash
# Times `snowflake annotate` and `snowflake audit` against the usual tools. Usage: bench/logs.sh [LINES]
#
# Prints "work, our ns a line, peer, its ns a line" or "work, memory", separated by tabs. Each time is the
# best of RUNS (default 2) by the wall clock. The log is made in TMPDIR and takes up to 420 bytes a line.
# shellcheck disable=SC2016 # the backquotes are Markdown
set -euo pipefail
export LC_ALL=C TZ=UTC

lines=${1:-10000000}
here=$(dirname "$0")/logs
snowflake=$here/../../target/release/snowflake
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
log=$scratch/access.log

ours_annotate() { "$snowflake" annotate "$1"; }
awk_annotate() { awk -f "$here/annotate.awk" "$1"; }
perl_annotate() { perl "$here/annotate.pl" "$1"; }
ours_audit() { "$snowflake" audit "$1"; }
pipe_audit() { cut -d '"' -f "$id_field" "$1" | sort | uniq -d; }

ns_a_line() {
    local run start
    for ((run = 0; run < ${RUNS:-2}; run++)); do
        start=$(date +%s%N)
        "$1" "$log" >/dev/null || exit
        echo $((($(date +%s%N) - start) / lines))
    done | sort -n | sed -n 1p
}

peak_kib() {
    command time -f %M -o "$scratch/peak" "$snowflake" "$1" "$log" >/dev/null
    cat "$scratch/peak"
}

for format in combined:7 JSON:4; do
    id_field=${format#*:} format=${format%:*}
    perl "$here/generate.pl" "$format" "$lines" >"$log"

    # The race is only fair if all three write the same.
    head -n 10000 "$log" >"$scratch/sample"
    cmp <(ours_annotate "$scratch/sample") <(awk_annotate "$scratch/sample")
    cmp <(ours_annotate "$scratch/sample") <(perl_annotate "$scratch/sample")

    ours=$(ns_a_line ours_annotate) awk=$(ns_a_line awk_annotate) perl=$(ns_a_line perl_annotate)
    if ((awk < perl)); then peer=awk$'\t'$awk; else peer=Perl$'\t'$perl; fi
    printf '`annotate`, %s log, per line\t%s\t%s\n' "$format" "$ours" "$peer"
    printf '`annotate`, %s log: peak memory\t%s KiB\n' "$format" "$(peak_kib annotate)"

    ours=$(ns_a_line ours_audit) peer=$(ns_a_line pipe_audit)
    printf '`audit`, %s log, per line\t%s\t`cut | sort | uniq -d`\t%s\n' "$format" "$ours" "$peer"
    printf '`audit`, %s log: peak memory\t%s bytes a line\n' "$format" $(($(peak_kib audit) * 1024 / lines))
done
