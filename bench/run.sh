#!/usr/bin/env bash
# Runs the benchmarks and prints the tables of docs/performance.md.
#
#   bench/run.sh [PART...]      parts: library, leases, request, module, logs
set -euo pipefail

# Fetch the tools here, so that each part also runs without make.
tools=$(dirname "$0")/../tools
"$tools/deps.sh" bench >&2
# shellcheck disable=SC1091 # tools/deps.sh writes it
. "${DEPS:-$tools/../target/deps}/env"

[ $# -gt 0 ] || set -- library leases request module logs
for part; do
    echo "bench: $part" >&2
    "$(dirname "$0")/$part.sh"
done | awk -F '\t' '
    BEGIN { print "| Work | Ours (ns) | Beside | Its (ns) | Times as fast |\n| --- | --- | --- | --- | --- |" }
    { gsub(/\|/, "\\|") }
    NF == 4 { printf "| %s | %s | %s | %s | %.2f |\n", $1, $2, $3, $4, $4 / $2 }
    NF == 2 { rest = rest sprintf("| %s | %s |\n", $1, $2) }
    END { printf "\n| Also | |\n| --- | --- |\n%s", rest }'
