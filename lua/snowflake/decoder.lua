-- Reading IDs. Each function takes an object with a codec: a generator, or this worker's default.

local arguments = require "snowflake.arguments"
local native = require "snowflake.native"

local checked = arguments.checked

---@class snowflake.DecodeOptions
---@field layout? string|snowflake.Layout
---@field format? "decimal"|"hex"|"base32"

---@class snowflake.Description
---@field id string
---@field time string RFC 3339, in UTC, with milliseconds
---@field unix_ms integer
---@field node integer
---@field datacenter? integer
---@field machine integer
---@field worker integer
---@field sequence integer

---@class snowflake.Decoder
---@field codec any
---@field named table<string, table<string, any>> the codecs of named layouts, by name and format
local _M = {}

---@param self snowflake.Decoder
---@param options any
---@return any, string?, string?
local function codec_for(self, options)
    -- Making a codec costs more than a decoding, so those that options give by name alone are kept.
    local layout, format
    if type(options) == "table" then
        layout, format = rawget(options, "layout") or "", rawget(options, "format") or ""
        for key in pairs(options) do
            if key ~= "layout" and key ~= "format" then
                layout = nil
            end
        end
    end
    local known = self.named[layout]
    if known and known[format] then
        return known[format]
    end

    local list, message, code = arguments.flatten(options)
    if not list then
        return nil, message, code
    end
    local codec
    codec, message, code = native.new_codec(self.codec, list)
    -- Only exact names are kept, so that input cannot fill the table.
    if codec and type(layout) == "string" and not (layout .. format):find "[^%l%d]" then
        self.named[layout] = known or {}
        self.named[layout][format] = codec
    end
    return codec, message, code
end

---Calls `read` with the codec that `options` choose.
---@param self snowflake.Decoder
---@param options snowflake.DecodeOptions?
---@param read fun(codec: any, first: any, second: any): ...
---@return any ...
local function with_codec(self, options, read, first, second)
    if options == nil then
        return read(self.codec, first, second)
    end
    local codec, message, code = codec_for(self, options)
    if not codec then
        return checked(nil, message, code)
    end
    return read(codec, first, second)
end

---@return snowflake.Description?, string?, string?
local function describe(codec, id)
    local text, time, unix_ms, node, datacenter, machine, worker, sequence = native.fields(codec, id)
    if not text then
        return nil, time, unix_ms
    end
    return {
        id = text,
        time = time,
        unix_ms = unix_ms,
        node = node,
        datacenter = datacenter >= 0 and datacenter or nil,
        machine = machine,
        worker = worker,
        sequence = sequence,
    }
end

---@return string?, string?, string?
local function id_range(codec, from, to)
    local from_text, from_fault, from_code = arguments.text("from", from)
    local to_text, to_fault, to_code = arguments.text("to", to == nil and from or to)
    if not (from_text and to_text) then
        return checked(nil, from_fault or to_fault, from_code or to_code)
    end
    local lowest, highest, code = native.range(codec, from_text, to_text)
    if not lowest then
        return checked(nil, highest, code)
    end
    return lowest, highest
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return integer? unix_ms, integer|string node_or_message, integer|string sequence_or_code
function _M:parse(id, options)
    return with_codec(self, options, native.parse, id)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return snowflake.Description?, string?, string?
function _M:describe(id, options)
    return with_codec(self, options, describe, id)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return string?, string?, string?
function _M:to_string(id, options)
    return with_codec(self, options, native.to_string, id)
end

---@param id snowflake.id
---@param options? snowflake.DecodeOptions
---@return snowflake.int64?, string?, string?
function _M:to_int64(id, options)
    return with_codec(self, options, native.to_int64, id)
end

---@param from number|string
---@param to? number|string
---@param options? snowflake.DecodeOptions
---@return string? lowest, string highest_or_message, string? code
function _M:id_range(from, to, options)
    return with_codec(self, options, id_range, from, to)
end

return _M
