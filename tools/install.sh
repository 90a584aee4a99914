#!/bin/sh
# Installs what `make` has built, or removes it. It needs neither cargo nor make.
#
#   tools/install.sh [uninstall]
#
# It reads PREFIX, DESTDIR, LUA_VERSION, LUA_LIB_DIR and OPENRESTY_PREFIX: see docs/install.md.
set -eu
umask 022

STATE_DIR=/var/lib/snowflake

die() {
    printf 'install: %s\n' "$*" >&2
    exit 1
}

# folder NAME VALUE: prints the absolute path. It goes into nginx.conf, a Lua search path and snowflake.pc.
folder() {
    case $2 in
        *[\"\'\\\$\#\;\?[:cntrl:]]*) die "$1 cannot hold a control character or any of \" ' \\ \$ # ; ?" ;;
        # Not every shell expands the tilde in `make install PREFIX=~/.local`.
        \~ | \~/*) realpath -ms "$HOME${2#?}" ;;
        ?*) realpath -ms -- "$2" ;;
    esac
}

prefix=$(folder PREFIX "${PREFIX:-/usr/local}")
destdir=$(folder DESTDIR "${DESTDIR:-}")
lua_lib_dir=$(folder LUA_LIB_DIR "${LUA_LIB_DIR:-}")
openresty=$(folder OPENRESTY_PREFIX "${OPENRESTY_PREFIX:-}")
lua_version=${LUA_VERSION:-5.1}
cd "$(dirname "$0")/.."
version=$(sed -n 's/^#define SF_VERSION "\(.*\)"/\1/p' include/snowflake.h)

case $lua_version in
    5.1) native=target/release/libsnowflake.so ;;
    5.3 | 5.4) native=target/lua/$lua_version/snowflake_native.so openresty= ;;
    *) die "LUA_VERSION is '$lua_version': use 5.1 (LuaJIT and nginx), 5.3 or 5.4" ;;
esac

# Every Lua searches /usr/local, OpenResty's too, so the default needs no guess at which nginx this is.
one_dir=${lua_lib_dir:-${openresty:+$openresty/site/lualib}}
lua_dir=${one_dir:-$prefix/share/lua/$lua_version}
native_dir=${one_dir:-$prefix/lib/lua/$lua_version}
conf=$prefix/share/snowflake/snowflake.conf

is_system_wide() {
    [ "$prefix" = /usr/local ] || [ "$prefix" = /usr ]
}

pkg_config_file() {
    # The run path lets a program start without ldconfig or LD_LIBRARY_PATH.
    run_path=" -Wl,-rpath,\${libdir}"
    [ "$prefix" != /usr ] || run_path=
    cat << END
prefix=$(printf '%s\n' "$prefix" | sed 's/ /\\ /g')
libdir=\${prefix}/lib
includedir=\${prefix}/include

Name: snowflake
Description: 64-bit, time-ordered IDs that never repeat
Version: $version
Cflags: -I\${includedir}
Libs: -L\${libdir}$run_path -lsnowflake
END
}

# Each of these three calls ACTION DESTINATION MODE COMMAND... for its files. The command prints the content.
lua_files() {
    "$1" "$destdir$native_dir/${native##*/}" 755 cat "$native"
    # The gateways' plugins are among them. snowflake.lua comes after the files that it needs.
    for file in $(find lua -name '*.lua' ! -path lua/snowflake.lua) lua/snowflake.lua; do
        "$1" "$destdir$lua_dir/${file#lua/}" 644 cat "$file"
    done
}

common_files() {
    "$1" "$destdir$prefix/bin/snowflake" 755 cat target/release/snowflake
    "$1" "$destdir$prefix/lib/libsnowflake.so" 755 cat target/release/libsnowflake.so
    "$1" "$destdir$prefix/lib/pkgconfig/snowflake.pc" 644 pkg_config_file
    "$1" "$destdir$prefix/include/snowflake.h" 644 cat include/snowflake.h
    for file in nginx-conf/snowflake*.conf; do
        "$1" "$destdir${conf%/*}/${file##*/}" 644 cat "$file"
    done
}

all_files() {
    common_files "$1"
    lua_files "$1"
}

draft() {
    path=$1 mode=$2
    shift 2
    { mkdir -p "${path%/*}" && "$@" > "$path.new$$" && chmod "$mode" "$path.new$$"; } ||
        die "cannot write $path, so nothing was installed. If the folder is not yours, use sudo or set PREFIX"
}

publish() { mv -fT "$1.new$$" "$1"; }
discard() { rm -f "$1.new$$" 2> /dev/null || true; }
remove() { rm -f "$1"; }

print_nginx_lines() {
    printf '\nAdd to the http block of nginx.conf:\n\n'
    if [ -n "$lua_lib_dir" ] || { [ -z "$openresty" ] && [ "$prefix" != /usr/local ]; }; then
        printf '    lua_package_%s "%s;;";\n' path "$lua_dir/?.lua" cpath "$native_dir/?.so"
    fi
    cat << END
    include "$conf";
    # Give each host its own machine_id, from 0 to 31.
    init_by_lua_block { require("snowflake").init { machine_id = 0 } }
    init_worker_by_lua_block { require("snowflake").init() }
    # An ID for each request. To log it, name the format "snowflake" in your access_log.
    server_rewrite_by_lua_block { require("snowflake.request").start() }
    proxy_hide_header X-Request-Id;
    add_header X-Request-Id \$snowflake_id always;
    log_by_lua_block { require("snowflake.request").log() }
END
}

print_lua_lines() {
    [ -n "$lua_lib_dir" ] || [ "$prefix" != /usr/local ] || return 0
    printf '\nSo that Lua finds it:\n\n'
    printf "    export LUA_%s='%s;;'\n" PATH "$lua_dir/?.lua" CPATH "$native_dir/?.so"
}

install_all() {
    for built in target/release/snowflake target/release/libsnowflake.so "$native"; do
        [ -f "$built" ] || die "$built is missing: 'make install' or 'make dist' builds it for LUA_VERSION"
    done

    # A process that has the library mapped crashes if the file changes under it, so each file is renamed
    # into place. All are written first, so that a full disk leaves the old version whole.
    trap 'all_files discard' EXIT
    trap 'exit 1' HUP INT TERM
    all_files draft
    all_files publish
    printf 'Installed snowflake %s in %s, and its Lua files in %s.\n' "$version" "$prefix" "$lua_dir"

    # Workers of any user keep a file of their own there. An existing folder keeps the mode it was given.
    # shellcheck disable=SC2174 # the parents are to have the usual mode
    if ! { is_system_wide && mkdir -p -m 1777 "$destdir$STATE_DIR"; } && [ ! -d "$destdir$STATE_DIR" ]; then
        echo "Without $STATE_DIR the marks go to /var/tmp, which may be wiped: set state_dir."
    fi
    if [ "$lua_version" = 5.1 ]; then print_nginx_lines; else print_lua_lines; fi
}

uninstall_all() {
    [ -e "$destdir$lua_dir/snowflake.lua" ] || echo "There is no snowflake.lua in $destdir$lua_dir."
    lua_files remove
    find lua -mindepth 1 -depth -type d | while read -r folder; do
        rmdir "$destdir$lua_dir/${folder#lua/}" 2> /dev/null || true
    done
    for other in "$destdir$prefix"/share/lua/*/snowflake.lua; do
        [ -e "$other" ] || continue
        echo "The command, the C library and snowflake.conf stay, for $other."
        return
    done
    common_files remove
    rmdir "$destdir${conf%/*}" 2> /dev/null || true
    [ ! -d "$destdir$STATE_DIR" ] ||
        echo "$STATE_DIR stays: its marks keep a later install from repeating an ID."
}

case $* in
    '') install_all ;;
    uninstall) uninstall_all ;;
    *) die "unknown argument '$*': the only one is 'uninstall', and settings go in the environment" ;;
esac
