-- snowflake.Native on LuaJIT: C calls, and no rules.

local ffi = require "ffi"
local C = require "snowflake.library"
local nginx = require "snowflake.nginx"
local table_new = require "table.new"

local ffi_string, istype, tonumber, type = ffi.string, ffi.istype, tonumber, type

local BATCH = 4096
local NO_TIME = 0 / 0

-- Scratch space. Nothing yields between a call that fills one of these and the read.
---@type any, any, any
local text, issued, parts = ffi.new "char[24]", ffi.new "SfText", ffi.new "SfParts"
---@type any, any, any
local ids, made, lent = ffi.new("int64_t[?]", BATCH), ffi.new "uint32_t[1]", ffi.new "const char *[1]"

local issued_bytes, cached_time = issued.bytes, nginx.cached_time
local int64, uint64, wait_type = ffi.typeof "int64_t", ffi.typeof "uint64_t", ffi.typeof "SfWait"

---@class snowflake.Ffi: snowflake.Native
local _M = {}

---@param status integer
---@return nil, string, string
local function failure(status)
    return nil, ffi_string(C.sf_error()), ffi_string(C.sf_code(status))
end

---@param status integer
---@return true?, string?, string?
local function outcome(status)
    if status ~= 0 then
        return failure(status)
    end
    return true
end

---@param list string[]
---@return ffi.cdata* array valid for as long as `list` lives, and ending in NULL
local function c_strings(list)
    local array = ffi.new("const char *[?]", #list + 1)
    for index, item in ipairs(list) do
        array[index - 1] = item
    end
    return array
end

-- A generator or a codec is an array of one pointer, since other finalizers can reach it after its own has
-- run. A finalizer that names C keeps the library loaded until then.
local function free_generator(generator)
    C.sf_free(generator[0])
    generator[0] = nil
end

local function free_codec(codec)
    C.sf_codec_free(codec[0])
    codec[0] = nil
end

function _M.new_codec(base, options)
    local codec = ffi.gc(ffi.new "SfCodec *[1]", free_codec)
    local status = C.sf_codec_new(base and base[0], c_strings(options), codec)
    if status ~= 0 then
        return failure(status)
    end
    return codec
end

function _M.create(options)
    local generator = ffi.gc(ffi.new "SfGenerator *[1]", free_generator)
    local status = C.sf_create(c_strings(options), generator)
    if status ~= 0 then
        return failure(status)
    end
    return generator, _M.new_codec({ [0] = C.sf_codec(generator[0]) }, {})
end

function _M.start(generator)
    return outcome(C.sf_start(generator[0]))
end

function _M.try_text(generator)
    local length = C.sf_try_text(generator and generator[0], cached_time, issued)
    return length > 0 and ffi_string(issued_bytes, length) or nil
end

function _M.try_int64(generator)
    local id = C.sf_try_next(generator and generator[0], cached_time)
    return id >= 0 and id or nil
end

function _M.new_list(count)
    return table_new(count, 0)
end

function _M.new_wait()
    return wait_type()
end

function _M.attempt(generator, wait, now, list, filled, count, as_text)
    local status =
        C.sf_attempt(generator[0], wait, now or NO_TIME, ids, math.min(count - filled, BATCH), made)
    if status ~= 0 then
        return failure(status)
    end
    local codec = C.sf_codec(generator[0])
    for index = 1, made[0] do
        local id = ids[index - 1]
        list[filled + index] = as_text and ffi_string(text, C.sf_format(codec, id, text)) or id
    end
    return filled + made[0]
end

function _M.pause(wait)
    if not nginx.sleep() then
        wait.brief = nginx.present
        C.sf_nap()
    end
end

function _M.ready(generator, now)
    return outcome(C.sf_ready_at(generator[0], now or NO_TIME))
end

function _M.stats(generator, now, prometheus)
    local status = C.sf_stats_at(generator[0], now or NO_TIME, prometheus, lent)
    if status ~= 0 then
        return failure(status)
    end
    return ffi_string(lent[0])
end

---Fills `parts`.
---@return true?, string?, string?
local function decode(codec, id)
    local kind = type(id)
    if kind == "string" then
        return outcome(C.sf_parse(codec[0], id, #id, parts))
    elseif kind == "number" then
        return outcome(C.sf_parse_float(codec[0], id, parts))
    elseif istype(int64, id) or istype(uint64, id) then
        return outcome(C.sf_parse_int(codec[0], id, parts))
    end
    return nil, "invalid ID: expected a string or a 64-bit integer, got " .. kind, "invalid_id"
end

---Makes a function of an ID out of one that reads `parts`.
---@param read fun(codec: any): ...
---@return fun(codec: any, id: any): ...
local function decoder(read)
    return function(codec, id)
        local ok, message, code = decode(codec, id)
        if not ok then
            return nil, message, code
        end
        return read(codec)
    end
end

local function id_text(codec)
    return ffi_string(text, C.sf_format(codec[0], parts.id, text))
end

-- On a busy server most log lines have the time of the one before.
local last_ms, last_time

local function time_text()
    local unix_ms = tonumber(parts.unix_ms)
    if unix_ms ~= last_ms then
        C.sf_format_time(unix_ms, text)
        last_ms, last_time = unix_ms, ffi_string(text, 24)
    end
    return last_time
end

_M.to_string = decoder(id_text)

_M.to_int64 = decoder(function()
    return parts.id
end)

_M.parse = decoder(function()
    return tonumber(parts.unix_ms), parts.node, parts.sequence
end)

_M.fields = decoder(function(codec)
    local unix_ms = tonumber(parts.unix_ms)
    return id_text(codec),
        time_text(),
        unix_ms,
        parts.node,
        parts.datacenter,
        parts.machine,
        parts.worker,
        parts.sequence
end)

_M.log_fields = decoder(function()
    return time_text(), parts.node, parts.sequence
end)

function _M.range(codec, from, to)
    local status = C.sf_range(codec[0], from, to, ids, ids + 1)
    if status ~= 0 then
        return failure(status)
    end
    return ffi_string(text, C.sf_format(codec[0], ids[0], text)),
        ffi_string(text, C.sf_format(codec[0], ids[1], text))
end

function _M.ordinal(name)
    local status = C.sf_ordinal(name, made)
    if status ~= 0 then
        return failure(status)
    end
    return made[0]
end

return _M
