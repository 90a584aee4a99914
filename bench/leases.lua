-- Two generators in one nginx worker, which differ only in where their machine ID comes from.
local measure = require "measure"
local snowflake = require "snowflake"

-- A chunk of its own gives each generator its own trace.
local function next_id_of(options)
    options.layout = "fleet"
    options.runtime_dir, options.state_dir = os.getenv "RUNTIME_DIR", os.getenv "SNOWFLAKE_DIR"
    local chunk = assert(loadstring "local it = ... return function() return it:next_id() end")
    return chunk(assert(snowflake.new(options)))
end

local bench = {
    hand_set = next_id_of { machine_id = 1 },
    leased = next_id_of { redis = os.getenv "REDIS_URL" },
}

function bench.calls()
    measure.print = ngx.say
    measure.race("`next_id`, leased", nil, bench.leased, "hand-set", bench.hand_set)
end

return bench
