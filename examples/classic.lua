-- The classic Snowflake generator, for people who come from a pure-Lua one: it waits when a millisecond's
-- 4,096 IDs are spent, and refuses a clock that goes back.
--
-- Two things differ from most such libraries: next_id gives a string (next_int64 gives the integer), and a
-- failure is returned, not raised. Leave `now` out in production, so that the host's processes share state.
local snowflake = require "snowflake"

local START = 1800000000000
local clock, reads = START, 0

-- A clock that moves on by a millisecond after every 4,097 readings.
local function now()
    reads = reads + 1
    if reads > 4097 then
        clock, reads = clock + 1, 0
    end
    return clock
end

local generator = assert(snowflake.new(7, { now = now, max_borrow_ms = 0, max_rollback_ms = 0 }))

local function show(label, id)
    local unix_ms, node, sequence = generator:parse(id)
    print(("%s: ms +%d, node %d, sequence %d"):format(label, unix_ms - START, node, sequence))
end

local last = 0
for count = 1, 1000000 do
    local id = assert(generator:next_int64())
    assert(id > last and select(2, generator:parse(id)) == 7)
    last = id
    if count == 4096 or count == 4097 or count == 1000000 then
        show("ID " .. count, id)
    end
end

clock = clock - 5
local id, message, code = generator:next_id()
print(id, code, message:match "^[^:]+")
