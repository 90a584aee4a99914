#!/usr/bin/env bash
# The instructions that the APISIX plugin adds to a request, beside APISIX's own request-id plugin.
# It needs what `make test-apisix` needs, and valgrind. Prints rows for bench/run.sh.
set -euo pipefail

# shellcheck source=tools/server.sh
. "$(dirname "$0")/../tools/server.sh"
# shellcheck source=bench/request-count.sh
. "$top/bench/request-count.sh"

home=${APISIX_HOME:-/usr/local/apisix}
port=$(free_port)

# `apisix` takes the present folder as its home, if that has its code.
cd "$prefix"
ln -s "$home/apisix" "$home/deps" .
cp "$home/conf/mime.types" conf
mkdir plugin
cp -r "$top/lua/." "$top/target/release/libsnowflake.so" plugin

cat > conf/config.yaml << END
deployment: { role: data_plane, role_data_plane: { config_provider: yaml } }
stream_plugins: []
apisix:
  node_listen: [{ ip: 127.0.0.1, port: $port }]
  ssl: { enable: false }
  enable_ipv6: false
  enable_admin: false
  enable_control: false
  extra_lua_path: "$prefix/plugin/?.lua"
  extra_lua_cpath: "$prefix/plugin/?.so"
nginx_config:
  worker_processes: 1
  error_log_level: error
  http: { enable_access_log: false }
  http_configuration_snippet: "keepalive_requests 1000000000;"
plugins: [snowflake, request-id, fault-injection]
plugin_attr:
  snowflake: { machine_id: 0, runtime_dir: $SNOWFLAKE_DIR, state_dir: $SNOWFLAKE_DIR }
END

# count NAME PLUGIN: a request's instructions on a route with that plugin. fault-injection answers it, so
# that no upstream is counted.
count() {
    printf 'routes: [{ uri: /, plugins: { fault-injection: { abort: { http_status: 200, body: "ok\\n" } }, %s } }]\n#END\n' \
        "$2" > conf/apisix.yaml
    rm -f logs/*.sock
    apisix init > /dev/null
    sed -i 's/^master_process on/master_process off/' conf/nginx.conf
    instructions "$1" "$port" / openresty -p "$prefix/" -c conf/nginx.conf
}

bare=$(count bare "")
ours=$(count snowflake "snowflake: {}")
uuid=$(count uuid "request-id: { algorithm: uuid }")
uuidv7=$(count uuidv7 "request-id: { algorithm: uuidv7 }")
if [ -s logs/error.log ]; then
    cat logs/error.log >&2
    exit 1
fi

versions="APISIX $(apisix version | tail -n 1) on $(openresty -v 2>&1 | sed 's/.*: //; s,/, ,')"
printf "Instructions in $versions: %s\\t%s\\n" \
    "a request without an ID, in all" "$bare" \
    "added by the \`snowflake\` plugin" $((ours - bare)) \
    "added by \`request-id\` with \`uuid\`" $((uuid - bare)) \
    "added by \`request-id\` with \`uuidv7\`" $((uuidv7 - bare))
