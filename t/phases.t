# Where IDs can be made, and how a call waits there.
use lib 't/lib';
use Snowflake;

run_tests();

__DATA__

=== TEST 1: every phase of a worker can issue, and can wait for the clock
--- no_init
--- http_config
init_worker_by_lua_block {
    local snowflake = require "snowflake"
    snowflake.init {
        machine_id = 0, max_borrow_ms = 0, layout = { sequence_bits = 1 },
        runtime_dir = "$TEST_NGINX_RUNTIME_DIR", state_dir = "$TEST_NGINX_STATE_DIR",
    }
    package.loaded.issue = function()
        local ids = assert(snowflake.next_ids(10))
        if ngx.worker.id() == 0 or not ngx.get_phase():find "worker" then
            ngx.log(ngx.WARN, "issued ", #ids, " in ", ngx.get_phase())
        end
    end
    package.loaded.issue()
}
exit_worker_by_lua_block { package.loaded.issue() }
upstream self {
    server 127.0.0.1:$TEST_NGINX_CLIENT_PORT;
    balancer_by_lua_block { package.loaded.issue() }
}
--- config
location = /t {
    set_by_lua_block $unused { package.loaded.issue() }
    rewrite_by_lua_block { package.loaded.issue() }
    access_by_lua_block { package.loaded.issue() }
    proxy_pass http://self/content;
    header_filter_by_lua_block { package.loaded.issue() }
    body_filter_by_lua_block { if ngx.arg[2] then package.loaded.issue() end }
}
location = /content {
    content_by_lua_block {
        local done = require("ngx.semaphore").new()
        ngx.timer.at(0, function() package.loaded.issue() done:post() end)
        done:wait(30)
        package.loaded.issue()
    }
}
--- grep_error_log eval: qr/issued 10 in \K(?!init_worker)\w+/
--- grep_error_log_out
set
rewrite
access
balancer
timer
content
header_filter
body_filter
--- shutdown_error_log
issued 10 in exit_worker



=== TEST 2: a million IDs in the log phase, which never yields, increase, parse back and are truthful
--- http_config
lua_shared_dict result 1m;
--- config
location = /logged {
    return 204;
    log_by_lua_block {
        local snowflake, last = require "snowflake", 0
        local function clock()
            ngx.update_time()
            return math.floor(ngx.now() * 1000 + 0.5)
        end
        for count = 1, 1e6 do
            local before = count % 100 == 0 and clock()
            local id = assert(snowflake.next_id())
            local unix_ms, node = snowflake.parse(id)
            assert(snowflake.to_int64(id) > last and node == ngx.worker.id())
            assert(not before or unix_ms >= before and unix_ms <= clock() + 10)
            last = snowflake.to_int64(id)
        end
        ngx.shared.result:set("done", true)
    }
}
--- lua
local spec = require "spec"
spec.get "/logged"
ngx.say(spec.wait_for("the log phase", function()
    return ngx.shared.result:get "done"
end))
--- response_body
true



=== TEST 3: IDs follow the clock while ngx.now() stands still, and are never before it when it moves
--- lua
local snowflake = require "snowflake"
local cached, began = ngx.now(), os.clock()
snowflake.next_id()
repeat until os.clock() > began + 0.05
ngx.say(ngx.now() == cached, " ", snowflake.parse(snowflake.next_id()) >= cached * 1000 + 40)
for _ = 1, 20000 do
    ngx.update_time()
    assert(snowflake.parse(snowflake.next_id()) >= math.floor(ngx.now() * 1000 + 0.5))
end
--- response_body
true true



=== TEST 4: while one request waits for the clock, the worker serves others
--- lua
local clock = 1800000000000
local generator = require("snowflake").new(1, { max_borrow_ms = 0, now = function() return clock end })
generator:next_ids(4096)
-- Only this worker can run the timer, and only the timer moves the clock.
ngx.timer.at(0, function() clock = clock + 1 end)
ngx.say(generator:parse(assert(generator:next_id())) - 1800000000000)
--- response_body
1



=== TEST 5: a frozen clock is an error, whether or not the caller can yield
--- config
location = /frozen {
    set_by_lua_block $blocked {
        local generator = require("snowflake").new(1, { now = function() return 1800000000000 end })
        ngx.ctx.generator = generator
        return select(3, generator:next_ids(50000))
    }
    content_by_lua_block { ngx.say(ngx.var.blocked, " ", select(3, ngx.ctx.generator:next_id())) }
}
--- request
GET /frozen
--- response_body
clock_stalled clock_stalled
--- error_log
refusing IDs (clock_stalled)



=== TEST 6: under a C call it blocks, and leaves no timer to wake the request later
--- options
machine_id = 0, max_borrow_ms = 0, layout = { sequence_bits = 1 }
--- config
location = /slow { content_by_lua_block { ngx.sleep(0.05) ngx.print "whole" } }
--- lua
local function count()
    return #assert(require("snowflake").next_ids(20))
end
package.preload.counted = count
ngx.say(require "counted", " ", coroutine.wrap(count)(), " ", (("x"):gsub("x", count)))
ngx.say(ngx.location.capture("/slow").body)
--- response_body
20 20 20
whole



=== TEST 7: next_id, next_int64 and parse compile under the JIT
--- lua
local snowflake = require "snowflake"
local id, log = snowflake.next_id(), {}
for _, name in ipairs { "next_id", "next_int64", "parse" } do
    local call, looped = snowflake[name], false
    local function watch(event, trace)
        looped = looped or event == "stop" and require("jit.util").traceinfo(trace).linktype == "loop"
    end
    jit.flush()
    jit.attach(watch, "trace")
    assert(loadstring "local call, id = ... for _ = 1, 2000 do call(id) end")(call, id)
    jit.attach(watch)
    log[#log + 1] = name .. " " .. tostring(looped)
end
ngx.say(table.concat(log, ", "))
--- response_body
next_id true, next_int64 true, parse true



=== TEST 8: a batch that would block nginx for over half a second is refused before it takes an ID
--- options
machine_id = 0, layout = "js53"
--- config
location = /blocking {
    set_by_lua_block $result {
        local snowflake = require "snowflake"
        local _, message, code = snowflake.next_ids(1000000)
        local borrowed = snowflake.stats().borrowed_ticks
        return table.concat({ code, message, borrowed, #assert(snowflake.next_ids(2000)) }, "; ")
    }
    return 200 "$result\n";
}
--- request
GET /blocking
--- response_body_like
^busy; 1000000 more IDs would block nginx for 780\d ms, .* ask where Lua can yield.*; 0; 2000$
--- error_log
refusing IDs (busy)



=== TEST 9: where it can yield, a batch may take longer than that
--- options
machine_id = 0, layout = "js53"
--- lua
ngx.say(#assert(require("snowflake").next_ids(128 * 1200)))
--- response_body
153600



=== TEST 10: of a thousand batches at once, those that fit the queue are served whole, and the rest take nothing
--- options
machine_id = 0, layout = "js53"
--- lua
local snowflake = require "snowflake"
local threads, served, refused = {}, 0, 0
for index = 1, 1000 do
    threads[index] = ngx.thread.spawn(snowflake.next_ids, 1000)
end
-- Every tick starts at sequence 0. So if no ID went to waste, those served fill each tick from there.
local highest, count = {}, 0
for _, thread in ipairs(threads) do
    local _, ids, _, code = ngx.thread.wait(thread)
    served, refused = served + (ids and 1 or 0), refused + (code == "busy" and 1 or 0)
    for _, id in ipairs(ids or {}) do
        local unix_ms, _, sequence = snowflake.parse(id)
        highest[unix_ms], count = math.max(highest[unix_ms] or 0, sequence + 1), count + 1
    end
end
for _, taken in pairs(highest) do
    count = count - taken
end
ngx.say(served >= 100, " ", refused > 0, " ", served + refused, " ", count)
--- response_body
true true 1000 0
--- error_log
refusing IDs (busy)
