# The request module's options, its misuse, its counter and its speed.
use lib 't/lib';
use Snowflake;
run_tests();
__DATA__

=== TEST 1: setup renames the header in both directions
--- http_config
include $TEST_NGINX_TOP/nginx-conf/snowflake.conf;
init_by_lua_block { require("snowflake.request").setup { header = "Trace-ID" } }
geo $snowflake_trusted { default 1; }
--- config
location = /t {
    header_filter_by_lua_block { require("snowflake.request").header_filter() }
    content_by_lua_block { ngx.say(require("snowflake.request").id()) }
}
--- more_headers
trace-id: edge-7
X-Request-Id: other
--- response_headers
Trace-ID: edge-7
!X-Request-Id
--- response_body
edge-7



=== TEST 2: setup names what is wrong, at the caller's line, and changes nothing
--- http_config
include $TEST_NGINX_TOP/nginx-conf/snowflake.conf;
--- lua
local request = require "snowflake.request"
local bad = { "X-Id", { heder = "X-Id" }, { "X-Id" }, { header = 7 }, { header = false }, { header = "" },
              { header = "X Id" }, { header = "X_Id" }, { header = "X-Id\r\nEvil: 1" } }
for _, options in ipairs(bad) do
    local _, err = pcall(function() request.setup(options) end)
    ngx.say(err:match "^content_by_lua.-:%d+%):%d+: (.*)")
end
request.start()
ngx.say(ngx.var.http_x_request_id == request.id())
--- response_body eval
"options must be a table, got string
unknown option 'heder': the only option is 'header'
unknown option '1': the only option is 'header'
" . "header must be a name of letters, digits and hyphens, such as 'X-Request-Id'\n" x 6 . "true\n"



=== TEST 3: without the include, requests are served and the log says what to add
--- config
location = /gateway {
    access_by_lua_block { require("snowflake.request").start() }
    header_filter_by_lua_block { require("snowflake.request").header_filter() }
    log_by_lua_block { require("snowflake.request").log() }
    content_by_lua_block { ngx.print(ngx.var.http_x_request_id) }
}
--- lua
local body, status, head = require("spec").get("/gateway", "X-Request-Id: forged\r\n")
ngx.say(status, " ", #body, " ", body == head:match "X%-Request%-Id: (%x+)")
--- response_body
200 32 true
--- error_log
add `include snowflake.conf;` to the http block
--- no_error_log
failed to run



=== TEST 4: each fallback is counted for the whole host, and few are logged
--- http_config
include $TEST_NGINX_TOP/nginx-conf/snowflake.conf;
--- config
location = /fail {
    content_by_lua_block {
        local snowflake = require "snowflake"
        local next_id = snowflake.next_id
        snowflake.next_id = function() return nil, "the clock is broken", "clock_backwards" end
        require("snowflake.request").start()
        snowflake.next_id = next_id
        ngx.print(require("snowflake.request").id())
    }
}
--- lua
for _ = 1, 25 do
    require("spec").each_worker "/fail"
end
ngx.say(require("snowflake").stats().request_fallbacks)
local log = assert(io.open(ngx.config.prefix() .. "logs/error.log")):read "*a"
local _, logged = log:gsub("the clock is broken", "")
ngx.say(logged < 50)
--- response_body
100
true
--- error_log
the clock is broken



=== TEST 5: the include leaves map_hash_bucket_size free to be set
--- http_config
include $TEST_NGINX_TOP/nginx-conf/snowflake.conf;
map_hash_bucket_size 128;
--- lua
ngx.say(require("snowflake.request").id())
--- response_body_like: ^\d{18,19}$



=== TEST 6: the hooks compile under the JIT
--- http_config
include $TEST_NGINX_TOP/nginx-conf/snowflake.conf;
--- config
location = /hooks {
    access_by_lua_block { require("snowflake.request").start() }
    header_filter_by_lua_block { require("snowflake.request").header_filter() }
    log_by_lua_block { require("snowflake.request").log() }
    content_by_lua_block { ngx.say "ok" }
}
--- lua
-- A trace that is aborted is tried again, so only finished ones count. A stitch is a call left uncompiled.
local request, util = require "snowflake.request", require "jit.util"
local hooks = { [request.start] = "start", [request.header_filter] = "header_filter", [request.log] = "log" }
local result, recording = {}, nil
jit.flush()
jit.attach(function(_, func) recording = hooks[func] or recording end, "record")
jit.attach(function(event, trace)
    if recording and event == "stop" and result[recording] ~= "stitched" then
        result[recording] = util.traceinfo(trace).linktype == "stitch" and "stitched" or "compiled"
    end
    recording = nil
end, "trace")

-- The kernel spreads these, and this worker needs only its share.
for _ = 1, 4000 do
    require("spec").get "/hooks"
end
ngx.say(result.start, " ", result.header_filter, " ", result.log)
--- response_body
compiled compiled compiled
