-- What is kept about one client request, for all its subrequests and through its internal redirects.
--
-- Nothing in ngx_lua reaches that far: a redirect clears ngx.ctx, and a capture has variables of its own.
-- So the record hangs on the client request's list of cleanups. nginx empties that list before the log
-- phase, which therefore starts with a blank record, and finds the ID in $snowflake_id.

local ffi = require "ffi"
local C = require("snowflake.ffi").C
local base = require "resty.core.base"
local nginx = require "snowflake.nginx"
local generator = require "snowflake.generator"

ffi.cdef 'SfCleanup *sf_ngx_add_cleanup(void *r, size_t size) asm("ngx_http_cleanup_add");'

local get_request = base.get_request
local cached_time = ffi.cast("const SfCachedTime **", nginx.cached_time)
local RECORD_SIZE = ffi.sizeof "SfRecord" --[[@as integer]]

local record = {}

---Adds an idle entry at the front of the list.
---@param size integer how much of the request's memory to put in the entry's `data`
---@return any entry
local function add_cleanup(size)
    local entry = ffi.C.sf_ngx_add_cleanup(get_request(), size)
    if entry == nil then
        error "no memory"
    end
    return entry
end

---Sets a text of a record, to a copy that lasts as long as the request.
---@param field any
---@param text string
local function write(field, text)
    local copy = add_cleanup(#text).data
    ffi.copy(copy, text, #text)
    field.data, field.length = copy, #text
end

---Each call takes a little of the request's memory, as adding an entry is nginx's only way to the list.
---@return any kept the present request's SfRecord
function record.get()
    local kept = C.sf_find_record(add_cleanup(RECORD_SIZE))
    return kept
end

---Makes an ID straight into the record, as almost every request can.
---@param kept any
---@return boolean made false if the generator must wait, or refuses
function record.try_new_id(kept)
    local handle = generator.current.handle
    return handle ~= nil and C.sf_try_record_id(handle[0], cached_time, kept)
end

---@param kept any
---@param id string
---@param source snowflake.request.Source
function record.set_id(kept, id, source)
    write(kept.id, id)
    write(kept.source, source)
    C.sf_log_fields(generator.current.codec[0], id, #id, kept.fields)
end

-- Most gateways never name a header for one request, and then need not look for one.
local has_named_any_header = false

---Names the ID's header for the rest of the present request.
---@param name string
function record.set_header(name)
    has_named_any_header = true
    write(record.get().header, name)
end

---@return string? name what `set_header` was given in the present request
function record.get_header()
    local header = has_named_any_header and record.get().header
    if header and header.length > 0 then
        return ffi.string(header.data, header.length)
    end
end

return record
