-- A request's headers: what they say about its ID, and putting the ID into them. The rules are in
-- src/request/; this file hands it the headers as ngx_lua has them.

local ffi = require "ffi"
local C = require("snowflake.ffi").C
local base = require "resty.core.base"
local generator = require "snowflake.generator"
local nginx = require "snowflake.nginx"
local snowflake = require "snowflake"

local ngx = ngx
local cast, get_request = ffi.cast, base.get_request
local any_pointer = ffi.typeof "void *"

-- lua-resty-core declares the C functions behind ngx.req.get_headers, ngx.req.set_header and ngx.header. We
-- call them directly, because the Lua strings and tables of those three cost more than the ID does.
---@type any
local ngx_lua = ffi.C

-- Their arguments and results.
local NO_LIMIT, LOWER_CASE, REPLACE, NGX_ERROR = 0, 0, 1, -1

-- Scratch space. Nothing yields between a call that fills one of these and the read.
local capacity = 64
---@type any, any
local lines, truncated = ffi.new("SfHeaderLine[?]", capacity), ffi.new "int[1]"
---@type any, any
local survey, found, error_message = ffi.new "SfSurvey", ffi.new "SfBytes", ffi.new "char *[1]"

---@alias snowflake.request.Source "made"|"inherited"|"fallback"

local headers = {}

headers.DEFAULT_NAME = "X-Request-Id"

---Fills `lines` with the present request's headers.
---@return integer count
local function list()
    local r = get_request()
    local count = ngx_lua.ngx_http_lua_ffi_req_get_headers_count(r, NO_LIMIT, truncated)
    if count > capacity then
        capacity = count * 2
        lines = ffi.new("SfHeaderLine[?]", capacity)
    end
    ngx_lua.ngx_http_lua_ffi_req_get_headers(r, cast(any_pointer, lines), count, LOWER_CASE)
    return count > 0 and count or 0
end

---@param name any
---@return string? fault why `name` cannot be the name of the ID's header
function headers.check_name(name)
    local text = type(name) == "string" and name or ""
    if C.sf_check_header_name(text, #text) ~= 0 then
        return ffi.string(C.sf_error())
    end
end

---@param name string
---@return boolean has_header whether the request has the header `name`
---@return boolean has_other_spelling such as X_Request_Id for X-Request-Id
---@return ffi.cdata* trace_id its characters, which last as long as the request
---@return integer trace_id_length 0 without a valid traceparent
function headers.survey(name)
    local count = list()
    C.sf_survey_headers(lines, count, name, #name, survey)
    return survey.has_header, survey.has_other_spelling, survey.trace_id.data, survey.trace_id.length
end

---@return ffi.cdata* trace_id as from `survey`
---@return integer trace_id_length
function headers.trace_id()
    local count = list()
    C.sf_trace_id(lines, count, found)
    return found.data, found.length
end

---@param name string
---@return string? id what the peer sent in the header `name`, if that can be kept
local function inherit(name)
    local count, handle = list(), generator.current.handle
    if C.sf_inherit(handle and handle[0], lines, count, name, #name, found) == 0 and found.length > 0 then
        return ffi.string(found.data, found.length)
    end
    nginx.flush_log()
end

---Removes every spelling of the header `name` but the proper one.
---@param name string
function headers.clear_other_spellings(name)
    -- Clearing changes the list, so all are found first.
    local spellings = {}
    for index = 0, list() - 1 do
        if C.sf_is_other_spelling(lines + index, name, #name) then
            local spelling = lines[index].name
            spellings[ffi.string(spelling.data, spelling.length)] = true
        end
    end
    for spelling in pairs(spellings) do
        ngx.req.clear_header(spelling)
    end
end

---Counts a request that has to do without an ID, and logs the cause at a bounded rate.
---@param cause string
function headers.report_fallback(cause)
    local handle = generator.current.handle
    C.sf_fell_back(handle and handle[0], cause)
    nginx.flush_log()
end

---@param cause string
---@return string id nginx's random $request_id
---@return snowflake.request.Source source
function headers.fall_back(cause)
    headers.report_fallback(cause)
    return ngx.var.request_id, "fallback"
end

---Chooses a request's ID: a trusted peer's, else a new one, else the fallback.
---@param name string
---@param is_trusted boolean whether to look for an ID in the header `name`
---@return string id
---@return snowflake.request.Source source
function headers.choose_id(name, is_trusted)
    local inherited = is_trusted and inherit(name)
    if inherited then
        return inherited, "inherited"
    end
    local id, cause = snowflake.next_id()
    if id then
        return id, "made"
    end
    return headers.fall_back(cause --[[@as string]])
end

---@param status integer what one of ngx_lua's functions returned
local function raise_on_error(status)
    if status == NGX_ERROR then
        error(ffi.string(error_message[0]))
    end
end

---Makes an ID the only value of the request's header `name`, in any spelling.
---@param name string
---@param id string|ffi.cdata*
---@param length integer
---@param has_other_spelling boolean what `survey` found
function headers.send_upstream(name, id, length, has_other_spelling)
    if has_other_spelling then
        headers.clear_other_spellings(name)
    end
    local set = ngx_lua.ngx_http_lua_ffi_req_set_header
    raise_on_error(set(get_request(), name, #name, id, length, nil, 0, REPLACE, error_message))
end

---Makes an ID the only value of the response's header `name`.
---@param name string
---@param id string|ffi.cdata*
---@param length integer
function headers.send_to_client(name, id, length)
    local set = ngx_lua.ngx_http_lua_ffi_set_resp_header
    raise_on_error(set(get_request(), name, #name, false, id, length, nil, 0, REPLACE, error_message))
end

return headers
