-- The time table, under an injected clock.
local snowflake = require "snowflake"
local suite = require "suite"

local test, same, refused, injected, place, T =
    suite.test, suite.same, suite.refused, suite.injected, suite.place, suite.T

local function next_place(generator)
    return place(generator, assert(generator:next_id()))
end

test("the sequence restarts at 0 in each millisecond", function()
    local generator, clock = injected()
    same(generator:next_id(), "931819998412804096")
    same(next_place(generator), { 0, 1 })
    clock.ms = T + 1.9
    same(next_place(generator), { 1, 0 })
end)

test("the 4,097th ID borrows the next millisecond, up to max_borrow_ms", function()
    local generator, clock = injected()
    assert(generator:next_ids(4096))
    same(next_place(generator), { 1, 0 })
    local ids = assert(generator:next_ids(10 * 4096 - 1))
    same(place(generator, ids[#ids]), { 10, 4095 })
    refused("clock_stalled", "not moving", generator:next_id())
    clock.ms = T + 1
    same(next_place(generator), { 11, 0 })
    local stats = generator:stats()
    same({ stats.borrowed_ticks, stats.lead_ms, stats.waits, stats.rollbacks }, { 11, 10, 1, 0 })
    same(stats.errors.clock_stalled, 1)
end)

test("without borrowing, the 4,097th ID waits for the clock", function()
    local reads = 0
    local function now()
        reads = reads + 1
        return reads <= 4099 and T or T + 1
    end
    local generator = snowflake.new(1, { now = now, max_borrow_ms = 0 })
    for sequence = 0, 4095 do
        same(next_place(generator), { 0, sequence })
    end
    same(next_place(generator), { 1, 0 })
    same(reads, 4100)
end)

test("a batch that cannot be finished gives nothing", function()
    refused("clock_stalled", "not moving", injected({ max_borrow_ms = 0 }):next_ids(4097))
end)

test("the times T, T, T-1, T give four increasing IDs", function()
    local generator, clock = injected()
    for index, ms in ipairs { T, T, T - 1, T } do
        clock.ms = ms
        same(next_place(generator), { 0, index - 1 })
    end
    same(generator:stats().rollbacks, 1)
end)

test("while the clock is behind, the rate stays full and the lead does not grow", function()
    local generator, clock = injected()
    assert(generator:next_id())
    clock.ms = T - 5000
    assert(generator:next_ids(4095))
    for tick = 1, 50 do
        clock.ms = T - 5000 + tick
        same(place(generator, assert(generator:next_ids(4096))[4096]), { tick, 4095 })
    end
    refused("clock_stalled", "not moving", generator:next_id())
    local stats = generator:stats()
    same({ stats.lead_ms, stats.rollbacks }, { 5000, 1 })
end)

test("a clock back by more than max_rollback_ms is refused, until it catches up", function()
    local generator, clock = injected()
    assert(generator:next_id())
    clock.ms = T - 10001
    refused("clock_backwards", "clock moved backwards by 10001 ms", generator:next_id())
    refused("clock_backwards", "snowflake reset --force", generator:ready())
    clock.ms = T - 10000
    same(generator:ready(), true)
    same(next_place(generator), { 0, 1 })
end)

test("max_rollback_ms = 0 refuses one millisecond, but not borrowing", function()
    local generator, clock = injected { max_rollback_ms = 0 }
    assert(generator:next_id())
    clock.ms = T - 1
    refused("clock_backwards", "by 1 ms", generator:next_int64())
    clock.ms = T
    assert(generator:next_ids(20000))
end)

test("a clock before the epoch or past the time field is refused, and does no harm", function()
    local generator, clock = injected()
    for ms, cause in pairs {
        [-1] = "before",
        [1577836799999] = "before",
        [3776860055552] = "past",
        [1e300] = "past",
    } do
        clock.ms = ms
        refused("clock_out_of_range", cause, generator:next_id())
    end
    clock.ms = T
    same(next_place(generator), { 0, 0 })
end)

test("the last ID is 2^63 - 1, and js53's is 2^53 - 1", function()
    for layout, case in pairs {
        default = { 1023, 4096, "9223372036854775807" },
        js53 = { 31, 128, "9007199254740991" },
    } do
        local generator, clock = injected({ layout = layout }, case[1])
        clock.ms = 3776860055551
        same(generator:next_ids(case[2])[case[2]], case[3])
        refused("clock_out_of_range", "past", generator:next_id())
    end
end)

test("now must give a number", function()
    local generator, clock = injected()
    for _, ms in ipairs { "soon", 0 / 0, math.huge, false } do
        clock.ms = ms
        suite.raises("now must return", generator.next_id, generator)
    end
end)

test("a time a hair short of a millisecond counts as that millisecond", function()
    local generator, clock = injected()
    for ms = 2147483648000, 2147483648999 do
        clock.ms = ms / 1000 * 1000
        same(generator:parse(generator:next_id()), ms)
    end
end)

test("nothing is issued at or below after_id, in any form", function()
    local ahead = injected({}, 1023)
    local after = ahead:next_ids(30000)[30000]
    for _, id in ipairs { after, snowflake.to_int64(after) } do
        local generator = injected { after_id = id }
        same(next_place(generator), { 8, 0 })
        generator = injected {
            after_id = snowflake.to_string(snowflake.to_int64(id), { format = "hex" }),
            format = "hex",
        }
        same(next_place(generator), { 8, 0 })
    end
    local generator, clock = injected { after_id = after }
    clock.ms = T - 60000
    refused("clock_backwards", "60007 ms behind after_id", generator:next_id())
    suite.raises("after_id", snowflake.new, 1, { after_id = "12abc" })
    suite.raises("after_id", snowflake.new, 1, { after_id = 2 ^ 60 })
end)

test("spread_sequence makes slow IDs fall evenly, and keeps half of each tick", function()
    local generator, clock = injected { spread_sequence = true, max_borrow_ms = 0 }
    local counts = { [3] = {}, [10] = {}, [16] = {} }
    for index = 1, 1600 do
        clock.ms = T + 5 * index
        local id = generator:next_int64()
        assert(place(generator, id)[2] < 2048)
        for modulus, shards in pairs(counts) do
            shards[tonumber(id % modulus)] = (shards[tonumber(id % modulus)] or 0) + 1
        end
    end
    for modulus, shards in pairs(counts) do
        for shard = 0, modulus - 1 do
            local miss = math.abs(shards[shard] - 1600 / modulus)
            assert(miss <= (modulus == 16 and 0 or 400 / modulus), modulus .. ": " .. shards[shard])
        end
    end
end)

test("a longer tick counts time in ticks", function()
    local generator, clock = injected { layout = { tick_ms = 10, sequence_bits = 2 } }
    clock.ms = T + 19
    same(place(generator, generator:next_ids(8)[8]), { 20, 3 })
    refused("clock_stalled", "not moving", generator:next_id())
end)
