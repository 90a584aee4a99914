-- What the rig's nginx answers.
local snowflake = require "snowflake"

-- The configuration sets `format` to the one that it gave `init`.
local server = {}

local function burst(count, batch)
    if batch then
        local ids, message, code = snowflake.next_ids(count)
        return ids or { "! " .. code .. " " .. message }
    end
    local ids = {}
    for index = 1, count do
        local id, message, code = snowflake.next_id()
        ids[index] = id or "! " .. code .. " " .. message
        if not id then
            break
        end
    end
    return ids
end

-- The worker's pid and the format, then a line for each ID or refusal. A long answer keeps an old worker
-- alive and issuing.
function server.ids()
    ngx.say("pid ", ngx.worker.pid(), " ", server.format or "decimal")
    for _ = 1, tonumber(ngx.var.arg_bursts) do
        ngx.say(table.concat(burst(tonumber(ngx.var.arg_count), ngx.var.arg_batch == "true"), "\n"))
        if not ngx.flush(true) then
            return
        end
        ngx.sleep(ngx.var.arg_pause_ms / 1000)
    end
end

function server.stats()
    local stats = snowflake.stats()
    stats.metrics, stats.why = snowflake.metrics(), select(2, snowflake.ready())
    ngx.print(require("cjson").encode(stats))
end

return server
