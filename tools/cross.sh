#!/usr/bin/env bash
# Builds for another platform, into target/cross/TARGET/release. It gets its own compilers.
#
#   tools/cross.sh TARGET [ARGUMENT OF CARGO BUILD...]
set -euo pipefail

# The oldest glibc that Rust supports. What is linked against it runs on every later one.
GLIBC=2.17

target=${1:?name a target}
shift
case $target in
    x86_64-unknown-linux-gnu | aarch64-unknown-linux-gnu)
        options=(--target "$target.$GLIBC")
        ;;
    x86_64-unknown-linux-musl | aarch64-unknown-linux-musl)
        # conda-forge has no standard library for musl, so Cargo builds one. That is an unstable feature.
        options=(--target "$target" "-Zbuild-std=std,panic_unwind")
        export RUSTC_BOOTSTRAP=1
        ;;
    *)
        echo "TARGET is '$target'. Use one of:" {x86_64,aarch64}-unknown-linux-{gnu,musl} >&2
        exit 1
        ;;
esac

cd "$(dirname "$0")/.."
export DEPS=${DEPS:-$PWD/target/deps}
tools/deps.sh cross
export PATH=$DEPS/cross/bin:$PATH
export ZIG_GLOBAL_CACHE_DIR=$DEPS/cache/zig CARGO_ZIGBUILD_CACHE_DIR=$DEPS/cache
cargo zigbuild --release --locked --target-dir target/cross "${options[@]}" "$@"
