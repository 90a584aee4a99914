# shellcheck shell=bash
# shellcheck disable=SC2154 # deps.sh sets the variables
# The groups of tools/deps.sh for other platforms: tools to build for them, and systems to test on.

ZIG=0.15.2
CARGO_ZIGBUILD=0.24.1
# The Debian release that is to come, and so has the newest nginx.
NEWEST_DEBIAN=forky
NGINX_PACKAGES=(nginx libnginx-mod-http-lua lua-cjson)

# cross/bin has the oldest Rust that Cargo.toml allows, and Zig, which compiles and links C for every target.
group_cross() {
    local rust
    rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$tools/../Cargo.toml")
    command -v micromamba > /dev/null || die "install micromamba, to get Rust $rust and Zig from conda-forge"
    echo "deps: installing Rust $rust, Zig $ZIG and cargo-zigbuild $CARGO_ZIGBUILD into $DEPS"
    micromamba create -qy -r "$DEPS/conda" -p "$DEPS/cross" --override-channels -c conda-forge \
        rust{,-src,-std-{x86_64,aarch64}-unknown-linux-gnu}="$rust" "zig=$ZIG" python=3.13 pip > /dev/null
    # Its makers publish the program on PyPI, which saves compiling it.
    "$DEPS/cross/bin/python" -m pip install -q --no-deps --root-user-action ignore "cargo-zigbuild==$CARGO_ZIGBUILD"
}

group_debhelper() {
    command -v dh > /dev/null || missing+=(debhelper)
    command -v dpkg-buildpackage > /dev/null || missing+=(dpkg-dev)
    unpack_missing
}

# systems/debian.tar is a fresh system of this machine's Debian release, with nginx installed.
group_debian() {
    program mmdebstrap mmdebstrap
    unpack_missing
    apt_update system
    mkdir -p "$DEPS/systems"
    echo "deps: installing a small Debian into $DEPS/systems"
    "$DEPS/bin/mmdebstrap" --quiet --variant=apt --include="${NGINX_PACKAGES[*]}" \
        "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" - "$(debian_mirror)" > "$DEPS/systems/debian.tar"
}

# unpack_system NAME RELEASE ARCHITECTURE PACKAGE...: systems/NAME gets the packages, with all that they need.
unpack_system() {
    local name=$1 release=$2 architecture=$3 list=$DEPS/apt/$1.list
    shift 3
    echo "deps: unpacking into $DEPS/systems/$name: $*"
    mkdir -p "$DEPS/systems"
    apt_update system
    echo "deb $(debian_mirror) $release main" > "$list"
    local apt=("$name" -o Dir::Etc::sourcelist="$list" -o Dir::Etc::sourceparts=- -o Dir::State::status=/dev/null
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture")
    apt_update "${apt[@]}"
    apt_in "${apt[@]}" install --download-only --no-install-recommends "$@"
    rm -rf "${DEPS:?}/systems/$name"
    for deb in "$DEPS/apt/$name"/archives/*.deb; do
        dpkg -x "$deb" "$DEPS/systems/$name"
        rm "$deb"
    done
}

# runner NAME LOADER FOLDERS [EMULATOR]: bin/on-NAME runs a program with another system's loader and libraries.
runner() {
    echo "exec ${4:+\"$4\"} \"$2\" --library-path \"$3\" \"\$@\"" | script "on-$1"
}

# system_nginx NAME: gives systems/NAME a bin/nginx and a lualib, as DEPS has for this machine's Debian.
system_nginx() {
    local system=$DEPS/systems/$1
    mkdir -p "$system"/{bin,lualib}
    cp -rL "$system"/usr/share/lua/5.1/{resty,ngx} "$system"/usr/share/luajit-2*/jit \
        "$system"/usr/lib/*/lua/5.1/cjson.so "$system/lualib"
    nginx_launcher "$system" "\"$DEPS/bin/on-$1\"" | DEPS=$system script nginx
}

group_newest_nginx() {
    local system=$DEPS/systems/newest
    unpack_system newest $NEWEST_DEBIAN amd64 "${NGINX_PACKAGES[@]}"
    runner newest "$system/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" "$system/usr/lib/x86_64-linux-gnu"
    system_nginx newest
}

# Debian has no LuaJIT for musl, so this builds one from Debian's source, into the folder $1.
build_musl_luajit() {
    local list=$DEPS/apt/sources.list source=$DEPS/apt/sources/luajit
    local apt=(sources -o Dir::Etc::sourcelist="$list" -o Dir::Etc::sourceparts=-)
    echo "deps: building LuaJIT for musl into $1"
    echo "deb-src $(debian_mirror) bookworm main" > "$list"
    apt_update "${apt[@]}"
    mkdir -p "$source"
    (cd "$source" && apt_in "${apt[@]}" source --download-only luajit2 && tar -xf ./*.orig.tar.* --strip-components 1)
    # Without -fPIC, Zig links stdout and stderr to one variable.
    ZIG_GLOBAL_CACHE_DIR=$DEPS/cache/zig MAKEFLAGS='' make -s -C "$source/src" luajit BUILDMODE=static HOST_CC=cc \
        CC="$DEPS/cross/bin/zig cc -target x86_64-linux-musl -fPIC" \
        TARGET_LDFLAGS=-dynamic TARGET_LIBS=-lunwind TARGET_STRIP=: > /dev/null
    install -D "$source/src/luajit" "$1/usr/bin/luajit"
    install -D -t "$1/lualib/jit" "$source"/src/jit/*.lua
}

# For each target of `make dist`, bin/on-TARGET runs its programs on an x86-64 machine.
group_targets() {
    get_for_platforms cross
    program qemu-aarch64-static qemu-user-static
    unpack_missing
    local qemu=$DEPS/bin/qemu-aarch64-static system

    # The glibc that tools/cross.sh links against.
    micromamba create -qy -r "$DEPS/conda" -p "$DEPS/systems/old-glibc" --override-channels -c conda-forge \
        sysroot_linux-64=2.17 > /dev/null
    system=$DEPS/systems/old-glibc/x86_64-conda-linux-gnu/sysroot
    runner x86_64-unknown-linux-gnu "$system/lib64/ld-linux-x86-64.so.2" "$system/lib64"

    system=$DEPS/systems/x86_64-unknown-linux-musl
    unpack_system x86_64-unknown-linux-musl bookworm amd64 musl busybox-static
    runner x86_64-unknown-linux-musl "$system/lib/x86_64-linux-musl/libc.so" "$system/lib/x86_64-linux-musl"
    build_musl_luajit "$system"

    system=$DEPS/systems/aarch64-unknown-linux-gnu
    unpack_system aarch64-unknown-linux-gnu bookworm arm64 musl luajit2 "${NGINX_PACKAGES[@]}"
    runner aarch64-unknown-linux-gnu "$system/lib/aarch64-linux-gnu/ld-linux-aarch64.so.1" \
        "$system/lib/aarch64-linux-gnu:$system/usr/lib/aarch64-linux-gnu" "$qemu"
    runner aarch64-unknown-linux-musl "$system/lib/aarch64-linux-musl/libc.so" \
        "$system/lib/aarch64-linux-musl" "$qemu"
    system_nginx aarch64-unknown-linux-gnu
}

# These groups are fetched again when this file changes, or the Rust that Cargo.toml names.
get_for_platforms() {
    version=$({ cat "$tools/deps-platforms.sh" && grep ^rust-version "$tools/../Cargo.toml"; } | cksum) get "$1"
}
