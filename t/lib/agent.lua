-- Lets a spec ask OpenResty's privileged agent for IDs, through the shared dictionary `agent`.
local spec = require "spec"

local agent = {}
local shared = ngx.shared.agent

local function issue_when_asked()
    local snowflake = require "snowflake"
    while not ngx.worker.exiting() do
        if shared:get "wanted" then
            local ids, _, code = snowflake.next_ids(20)
            shared:rpush("ids", ids and table.concat(ids, " ") or code)
        end
        ngx.sleep(0.001)
    end
end

-- For init_worker_by_lua, after snowflake.init.
function agent.start()
    if require("ngx.process").type() == "privileged agent" then
        shared:set("uid", assert(io.open "/proc/self/status"):read("*a"):match "Uid:%s+(%d+)")
        assert(ngx.timer.at(0, issue_when_asked))
    end
end

-- The agent's user.
function agent.uid()
    return spec.wait_for("the agent", function()
        return shared:get "uid"
    end)
end

-- An object to read the agent's IDs from, as `issuers` reads a worker's from its socket.
function agent.connect()
    shared:set("wanted", true)
    return {
        receive = function()
            return spec.wait_for("the agent's IDs", function()
                return shared:lpop "ids"
            end)
        end,
        close = function()
            shared:delete "wanted"
        end,
    }
end

return agent
