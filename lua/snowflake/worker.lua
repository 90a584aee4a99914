-- This process's own generator: the one that `snowflake.init` makes.

local generator = require "snowflake.generator"
local native = require "snowflake.native" --[[@as snowflake.Ffi]]
local nginx = require "snowflake.nginx"

local try_text, try_int64 = native.try_text, native.try_int64

local NOT_STARTED = "snowflake is not started in this process: call snowflake.init in init_worker_by_lua "
    .. "(nginx's master makes no IDs), with lua_code_cache on"

local _M = {}

_M.generator = generator.absent(NOT_STARTED)

---@type table?
local remembered
local handle

---@param options any
---@return true?, string?, string?
function _M.init(options)
    nginx.collect_log()
    local made, message, code = generator.create(options == nil and (remembered or {}) or options)
    if not made then
        if _M.generator.problem then
            _M.generator.problem = "snowflake.init failed: " .. message
        end
        return nil, message, code
    elseif nginx.in_master() then
        remembered = options or remembered
        _M.generator = generator.absent(NOT_STARTED, made.codec)
        return true
    end
    _M.generator, handle = made, made.handle
    return generator.start(made)
end

-- These two try the library themselves: without a JIT, the way through the method costs more than the ID.

---@return string?, string?, string?
function _M.next_id()
    local id = try_text(handle)
    if id then
        return id
    end
    return _M.generator:next_id()
end

---@return snowflake.int64?, string?, string?
function _M.next_int64()
    local id = try_int64(handle)
    if id then
        return id
    end
    return _M.generator:next_int64()
end

---What the log shows of an ID. Nil for anything else.
---@param id string
---@return string? time, integer node, integer sequence
function _M.decode(id)
    return native.log_fields(_M.generator.codec, id)
end

---@param cause string
function _M.fell_back(cause)
    nginx.fell_back(handle, cause)
end

return _M
