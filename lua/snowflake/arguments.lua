-- Hands Lua values to the library, which judges them, and its verdict of misuse back to the caller.

local _M = {}

---@param format string
---@return nil, string, string
function _M.misuse(format, ...)
    return nil, format:format(...), "invalid_argument"
end

---Passes on a result or a failure, but raises misuse at the user's line. Reach it by tail calls only.
---@return any, any, any
function _M.checked(result, message, code)
    if result then
        return result
    elseif code == "invalid_argument" then
        error(message, 2)
    end
    return nil, message, code
end

---@param name string
---@param value any
---@return string?, string?, string?
function _M.text(name, value)
    local kind = type(value)
    if kind == "number" then
        return ("%.17g"):format(value)
    elseif kind == "boolean" or kind == "string" and not value:find("\0", 1, true) then
        return tostring(value)
    end
    return _M.misuse("%s cannot be %s", name, kind == "string" and "text with a NUL" or "of type " .. kind)
end

---@param list string[]
---@param prefix string
---@param options table
---@param depth integer
---@return string[]?, string?, string?
local function flatten(list, prefix, options, depth)
    for key, value in pairs(options) do
        local name = prefix .. tostring(key)
        local done, message, code
        -- Every field of this table has a default, so an empty one must still turn it on.
        if name == "kubernetes" and type(value) == "table" and next(value) == nil then
            value = true
        end
        if
            type(value) == "table"
            and depth < 3
            and (next(value) ~= nil or name == "layout" or name == "redis")
        then
            done, message, code = flatten(list, name .. ".", value, depth + 1)
        else
            done, message, code = _M.text(name, value)
            table.insert(list, name)
            table.insert(list, done)
        end
        if not done then
            return nil, message, code
        end
    end
    return list
end

---Options as names and values in turn: `{ layout = { epoch = 0 } }` gives `{ "layout.epoch", "0" }`.
---@param options any
---@return string[]?, string?, string?
function _M.flatten(options)
    if type(options) ~= "table" then
        return _M.misuse("options must be a table, not a %s", type(options))
    end
    return flatten({}, "", options, 1)
end

return _M
