-- Replaces one field of a pool, and its layout, if both are as they were read. "" stands for missing.
-- Returns 1 if it did. With no field it replaces only the layout.
-- luacheck: read globals ARGV KEYS redis
local key = KEYS[1]
local old_layout, new_layout, field, old_value, new_value = unpack(ARGV)

local format, layout, opens, value = unpack(redis.call("HMGET", key, "format", "layout", "opens", field))
layout = layout or ""
if
    (format or "1") ~= "1"
    or (layout ~= old_layout and layout ~= new_layout)
    or (value or "") ~= old_value
then
    return 0
end

-- Newcomers of version 0.1 wait until `opens`. A new pool needs it, and a wrong clock may have put it off.
local time = redis.call "TIME"
local soon = time[1] * 1000 + math.floor(time[2] / 1000) + 3000
if (tonumber(opens) or math.huge) > soon then
    redis.call("HSET", key, "format", 1, "opens", soon)
end

if layout ~= new_layout then
    redis.call("HSET", key, "layout", new_layout)
end
if field ~= "" then
    redis.call("HSET", key, field, new_value)
end
return 1
