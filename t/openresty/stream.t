# IDs in the stream subsystem, which has a Lua VM of its own in each worker.
use lib 't/lib';
use Snowflake;

add_block_preprocessor(sub {
    my ($block) = @_;
    my $options = $block->options // 'machine_id = 0';
    my $content = $block->stream_lua;
    $block->set_value(main_config => <<~"END");
        stream {
            lua_package_path "\$TEST_NGINX_LUALIB/?.lua;;";
            lua_package_cpath "\$TEST_NGINX_LUALIB/?.so;;";
            init_by_lua_block {
                require("snowflake").init {
                    runtime_dir = "\$TEST_NGINX_RUNTIME_DIR", state_dir = "\$TEST_NGINX_STATE_DIR", $options
                }
            }
            init_worker_by_lua_block { require("snowflake").init() }
            server {
                listen 127.0.0.1:\$TEST_NGINX_STREAM_PORT reuseport;
                content_by_lua_block { $content }
            }
        }
        END
});

run_tests();

__DATA__

=== TEST 1: the stream and http sides of every worker issue at once, and repeat nothing
--- stream_lua: require("issuers").serve()
--- lua
local issuers, streams = require "issuers", 0
local sockets = issuers.start(4)
require("spec").wait_for("the stream side of every worker", function()
    local socket = ngx.socket.tcp()
    assert(socket:connect("127.0.0.1", $TEST_NGINX_STREAM_PORT))
    local name = "stream " .. assert(socket:receive())
    if sockets[name] then
        socket:close()
    else
        sockets[name], streams = socket, streams + 1
    end
    return streams == 4
end)
ngx.say(issuers.count_duplicates(sockets))
--- response_body
0



=== TEST 2: a batch waits for the clock there, and its IDs are of the worker's node and of now
--- options: machine_id = 2, max_borrow_ms = 0, layout = { sequence_bits = 1 }
--- stream_lua
local snowflake, before = require "snowflake", math.floor(ngx.now() * 1000 + 0.5)
local ids = assert(snowflake.next_ids(100))
local first = snowflake.describe(ids[1])
ngx.say(#ids, " ", first.machine, " ", first.worker == ngx.worker.id(), " ", first.unix_ms >= before)
--- lua
local socket = ngx.socket.tcp()
assert(socket:connect("127.0.0.1", $TEST_NGINX_STREAM_PORT))
ngx.say((socket:receive()))
--- response_body
100 2 true true
