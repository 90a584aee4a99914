#!/bin/sh
# Builds the last release from git history, for the tests that run it beside the present code, and prints its
# folder. Prints nothing in a clone that lacks the commit.
set -eu

COMMIT=12f6590

cd "$(dirname "$0")/.."
folder=$PWD/target/release-$COMMIT
git cat-file -e "$COMMIT^{commit}" 2> /dev/null || exit 0

mkdir -p "$folder"
exec 9> "$folder/lock"
flock 9
if [ ! -e "$folder/built" ]; then
    git archive "$COMMIT" | tar -x -C "$folder"
    # The tests need its behaviour, not its speed.
    CARGO_TARGET_DIR=$folder/target CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0 \
        CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
        ${CARGO:-cargo} build --quiet --release --locked --manifest-path "$folder/Cargo.toml" >&2
    touch "$folder/built"
fi
echo "$folder"
