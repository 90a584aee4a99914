#!/bin/sh
# Packs a tarball that installs without cargo, and its checksum, into target/dist.
#
#   tools/dist.sh            packs what `make` has built for this machine
#   tools/dist.sh TARGET     builds for one of the targets of tools/cross.sh, and packs that
#
# With LUA_VERSION=5.3 or 5.4, the tarball has that Lua's module too.
set -eu
cd "$(dirname "$0")/.."

target=${1:-}
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
name=snowflake-$version-${target:-linux-$(uname -m)}
built=target${target:+/cross/$target}/release

# The tarball has the layout of a built checkout, since that is what tools/install.sh reads.
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/$name"

case ${LUA_VERSION:-} in
    5.3 | 5.4)
        module=target/lua/$LUA_VERSION/snowflake_native.so
        built_module=$module
        if [ -n "$target" ]; then
            tools/cross.sh "$target" --lib --features "lua5${LUA_VERSION#5.}"
            built_module=$built/libsnowflake.so
        fi
        install -D "$built_module" "$stage/$name/$module"
        ;;
esac

[ -z "$target" ] || tools/cross.sh "$target"
install -D -t "$stage/$name/target/release" "$built/snowflake" "$built/libsnowflake.so"
cp -R --parents lua include/snowflake.h nginx-conf tools/install.sh docs ./*.md LICENSE "$stage/$name"

mkdir -p target/dist
cd target/dist
tar -czf "$name.tar.gz" --owner 0 --group 0 --mode a+rX,go-w -C "$stage" "$name"
sha256sum "$name.tar.gz" > "$name.tar.gz.sha256"
echo "Wrote target/dist/$name.tar.gz, and its checksum."
