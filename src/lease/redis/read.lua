-- Reads a pool: one field, or all of them if no field is named.
-- Returns the time, the server's history, and the fields' names and values in turn.
-- luacheck: read globals ARGV KEYS redis
local key, field, wants_history = KEYS[1], ARGV[1], ARGV[2] == "1"

local fields = {}
if field == "" then
    fields = redis.call("HGETALL", key)
else
    for _, name in ipairs { "format", "layout", field } do
        local value = redis.call("HGET", key, name)
        if value then
            table.insert(fields, name)
            table.insert(fields, value)
        end
    end
end

-- The replication ID changes at each restart and each promotion. An ACL may forbid asking for it.
local info = wants_history and redis.pcall("INFO", "replication")
local history = type(info) == "string" and info:match "master_replid:(%x+)" or ""

local time = redis.call "TIME"
return { time[1] * 1000 + math.floor(time[2] / 1000), history, fields }
