-- The rows for Lua 5.4.
local measure = require "measure"
local snowflake = require "snowflake"
local gettime = require("socket").gettime

local last, sequence = 0, 0
local function classic()
    local ms = math.floor(gettime() * 1000)
    assert(ms >= last, "clock moved backwards")
    sequence = ms == last and (sequence + 1) % 4096 or 0
    while sequence == 0 and ms <= last do
        ms = math.floor(gettime() * 1000)
    end
    last = ms
    return (ms - 1577836800000) * 4194304 + 4096 + sequence
end

local function classic_text()
    return tostring(classic())
end

assert(snowflake.init { machine_id = 4, runtime_dir = arg[1], state_dir = arg[1] })
measure.race("`next_int64` on Lua 5.4", nil, snowflake.next_int64, "classic pure Lua", classic)
measure.race("`next_id` on Lua 5.4", nil, snowflake.next_id, "classic pure Lua", classic_text)
measure.race("`parse` on Lua 5.4", snowflake.next_ids(2000), snowflake.parse)
measure.race("`describe` on Lua 5.4", snowflake.next_ids(2000), snowflake.describe)
