-- 64-bit, time-ordered IDs that never repeat. docs/lua.md is the reference.

local arguments = require "snowflake.arguments"
local generator = require "snowflake.generator"
local native = require "snowflake.native"
local nginx = require "snowflake.nginx"
local worker = require "snowflake.worker"

local checked = arguments.checked

---@class snowflake.Layout
---@field base? string
---@field epoch? integer|string
---@field tick_ms? integer
---@field time_bits? integer
---@field datacenter_bits? integer
---@field machine_bits? integer
---@field worker_bits? integer
---@field sequence_bits? integer

---@class snowflake.Redis
---@field url string
---@field password_file? string
---@field ca_file? string
---@field pool? string
---@field name? string
---@field ttl_ms? integer
---@field range? [integer, integer]

---@class snowflake.Options: snowflake.DecodeOptions
---@field machine_id? integer|string
---@field datacenter_id? integer|string
---@field redis? string|snowflake.Redis
---@field after_id? snowflake.id
---@field spread_sequence? boolean
---@field now? fun(): number
---@field max_borrow_ms? integer
---@field max_rollback_ms? integer
---@field runtime_dir? string
---@field state_dir? string|false

local _M = { _VERSION = "0.1.0" }

---Starts this worker's generator. In init_by_lua it only checks the options, and remembers them for a
---call without any in init_worker_by_lua.
---@param options? snowflake.Options
---@return true?, string?, string?
function _M.init(options)
    return checked(worker.init(options))
end

---Makes another generator, for a whole node given by hand or from all of init's options.
---@param node_id integer|string
---@param options? snowflake.Options
---@return snowflake.Generator?, string?, string?
---@overload fun(options: snowflake.Options): snowflake.Generator?, string?, string?
function _M.new(node_id, options)
    nginx.collect_log()
    local made, message, code
    if type(node_id) == "table" then
        made, message, code = generator.create(node_id)
    elseif node_id == nil or node_id == "" then
        made, message, code = arguments.misuse "new needs a node_id, or a table of options"
    else
        made, message, code = generator.create(options == nil and {} or options, node_id)
    end
    if not made then
        return checked(nil, message, code)
    elseif nginx.in_master() and not made.now then
        local cure =
            "nginx's master makes no IDs, as it is another user: call snowflake.new in init_worker_by_lua"
        return checked(arguments.misuse(cure))
    end
    local started
    started, message, code = generator.start(made)
    if not started then
        return nil, message, code
    end
    return made
end

_M.next_id = worker.next_id
_M.next_int64 = worker.next_int64

---@param n integer at most 1,000,000
---@return string[]?, string?, string?
function _M.next_ids(n)
    return worker.generator:next_ids(n)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return integer? unix_ms, integer|string node_or_message, integer|string sequence_or_code
function _M.parse(id, options)
    return worker.generator:parse(id, options)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return snowflake.Description?, string?, string?
function _M.describe(id, options)
    return worker.generator:describe(id, options)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return string?, string?, string?
function _M.to_string(id, options)
    return worker.generator:to_string(id, options)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return snowflake.int64?, string?, string?
function _M.to_int64(id, options)
    return worker.generator:to_int64(id, options)
end

---@param from number|string Unix milliseconds, RFC 3339 or a date
---@param to? number|string
---@param options? snowflake.DecodeOptions
---@return string? lowest, string highest_or_message, string? code
function _M.id_range(from, to, options)
    return worker.generator:id_range(from, to, options)
end

---@return true?, string?, string?
function _M.ready()
    return worker.generator:ready()
end

---@return table?, string?, string?
function _M.stats()
    return worker.generator:stats()
end

---@return string?, string?, string?
function _M.metrics()
    return worker.generator:metrics()
end

---3 on the host "gateway-3".
---@param name? string a name to use in place of the host's
---@return integer
function _M.ordinal(name)
    local text, message, code
    if name ~= nil then
        text, message, code = arguments.text("name", name)
    end
    local ordinal
    if not message then
        ordinal, message, code = native.ordinal(text)
    end
    if not ordinal then
        return checked(nil, message, code)
    end
    return ordinal
end

return _M
