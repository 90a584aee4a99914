-- A generator object, and the waiting that the library leaves to its caller.

local arguments = require "snowflake.arguments"
local decoder = require "snowflake.decoder"
local native = require "snowflake.native"
local nginx = require "snowflake.nginx"

local checked, misuse = arguments.checked, arguments.misuse
local try_text, try_int64 = native.try_text, native.try_int64

local MAX_BATCH = 1000000

---@class snowflake.Generator: snowflake.Decoder
---@field handle any the library's generator
---@field now? fun(): number
---@field problem? string why there is no generator behind this object
local Generator = {}
Generator.__index = Generator
for name, method in pairs(decoder) do
    Generator[name] = method
end

local _M = {}

---An object that decodes, and answers every request for an ID with `problem`.
---@param problem string
---@param codec any
---@return snowflake.Generator
function _M.absent(problem, codec)
    local self = { problem = problem, codec = codec or native.new_codec(nil, {}), named = {} }
    return (setmetatable(self, Generator))
end

---Checks the options. Touches no file until `start`.
---@param options any
---@param node_id any
---@return snowflake.Generator?, string?, string?
function _M.create(options, node_id)
    if type(options) ~= "table" then
        return arguments.flatten(options) --[[@as nil]]
    elseif options.node_id ~= nil or options.worker_id ~= nil then
        return misuse('unknown option "%s"', options.node_id ~= nil and "node_id" or "worker_id")
    elseif options.now ~= nil and type(options.now) ~= "function" then
        return misuse "now must be a function that returns Unix milliseconds"
    end

    local all = { node_id = node_id, worker_id = node_id == nil and nginx.worker_id() or nil }
    for name, value in pairs(options) do
        all[name] = value
    end
    all.now = all.now and "injected"
    if all.after_id ~= nil and type(all.after_id) ~= "string" then
        local layout = { layout = all.layout, format = all.format }
        local id, fault = _M.absent(""):to_string(all.after_id, layout)
        if not id then
            return misuse("after_id: %s", fault)
        end
        all.after_id = id
    end

    local list, message, code = arguments.flatten(all)
    if not list then
        return nil, message, code
    end
    local handle, codec, fault = native.create(list)
    if not handle then
        return nil, codec, fault
    end
    local self = { handle = handle, codec = codec, named = {}, now = options.now }
    return (setmetatable(self, Generator))
end

---@param self snowflake.Generator
---@return true?, string?, string?
function _M.start(self)
    local started, message, code = native.start(self.handle)
    nginx.flush_log()
    return started, message, code
end

---The injected clock's reading, if there is such a clock and it gives a number.
---@param self snowflake.Generator
---@return number?
local function now(self)
    local ms = self.now and self.now()
    return type(ms) == "number" and ms or nil
end

---@param self snowflake.Generator
---@param count integer
---@param as_text boolean
---@return table?, string?, string?
local function issue(self, count, as_text)
    if self.problem then
        return nil, self.problem, "not_initialized"
    end
    local list, filled, wait = native.new_list(count), 0, native.new_wait()
    while filled < count do
        local reached, message, code =
            native.attempt(self.handle, wait, now(self), list, filled, count, as_text)
        nginx.flush_log()
        if not reached then
            return nil, message, code
        elseif reached == filled then
            native.pause(wait)
        end
        filled = reached
    end
    return list
end

---@param self snowflake.Generator
---@param as_text boolean
---@return any, string?, string?
local function issue_one(self, as_text)
    local list, message, code = issue(self, 1, as_text)
    return checked(list and list[1], message, code)
end

---@return string?, string?, string?
function Generator:next_id()
    local id = try_text(self.handle)
    if id then
        return id
    end
    return issue_one(self, true)
end

---@return snowflake.int64?, string?, string?
function Generator:next_int64()
    local id = try_int64(self.handle)
    if id then
        return id
    end
    return issue_one(self, false)
end

---@param count integer|string
---@return string[]?, string?, string?
function Generator:next_ids(count)
    local n = tonumber(count)
    if not n or n % 1 ~= 0 or n < 0 or n > MAX_BATCH then
        return checked(misuse("n must be a whole number from 0 to %d", MAX_BATCH))
    end
    return checked(issue(self, math.floor(n), true))
end

---@return true?, string?, string?
function Generator:ready()
    if self.problem then
        return nil, self.problem, "not_initialized"
    end
    return checked(native.ready(self.handle, now(self)))
end

---@param self snowflake.Generator
---@param prometheus boolean
---@return string?, string?, string?
local function report(self, prometheus)
    if self.problem then
        return nil, self.problem, "not_initialized"
    end
    return native.stats(self.handle, now(self), prometheus)
end

---@return string?, string?, string?
function Generator:metrics()
    return checked(report(self, true))
end

---@return table?, string?, string?
function Generator:stats()
    local lines, message, code = report(self, false)
    if not lines then
        return checked(nil, message, code)
    end
    local stats = {}
    for group, name, kind, text in lines:gmatch "([%w_]-)%.?([%w_]+)\t(%a+)\t([^\n]*)\n" do
        local values = { number = tonumber(text), boolean = text == "true", string = text }
        if group ~= "" then
            stats[group] = stats[group] or {}
        end
        (stats[group] or stats)[name] = values[kind]
    end
    return stats
end

return _M
