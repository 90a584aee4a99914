-- One ID for each client request: the same upstream, downstream and in the log.
-- docs/request-ids.md is the reference.
--
-- The first call chooses the ID and keeps it in the request's record, which subrequests share. From there
-- it goes into the variables of snowflake.conf and into the request's header. Later calls read $snowflake_id.

if ngx.config.subsystem == "stream" then
    return require "snowflake.request.stream"
end

local ffi = require "ffi"
local headers = require "snowflake.request.headers"
local record = require "snowflake.request.record"
local variables = require "snowflake.request.variables"

local ngx = ngx

local NO_INCLUDE = "$snowflake_id is not declared: add `include snowflake.conf;` to the http block"
local SETUP_PHASES = { init = true, init_worker = true }

local default_header = headers.DEFAULT_NAME

---@class snowflake.request
local request = {}

---Raises at the line that called the public function.
---@param header any nil is allowed
local function check_header(header)
    local fault = header ~= nil and headers.check_name(header)
    if fault then
        error(fault, 3)
    end
end

---Every call in a request starts here. ngx.is_subrequest raises in a timer, which has no variables to find.
---@return any variable the request's $snowflake_id
---@return boolean is_subrequest
local function present_request()
    local is_subrequest = ngx.is_subrequest
    return variables.find(), is_subrequest
end

---@param given? string
---@return string header
local function header_name(given)
    return given or record.get_header() or default_header
end

---Puts the client request's ID into its record.
---@param kept any the record
---@param header string
---@param has_header boolean whether the client sent that header
local function choose_id(kept, header, has_header)
    if not variables.are_declared() then
        return record.set_id(kept, headers.fall_back(NO_INCLUDE))
    end
    local is_trusted = has_header and ngx.var.snowflake_trusted == "1"
    if is_trusted or not record.try_new_id(kept) then
        local id, source = headers.choose_id(header, is_trusted)
        -- That may have yielded, and another subrequest may then have been first.
        if kept.id.length == 0 then
            record.set_id(kept, id, source)
        end
    end
end

---Makes sure that the request has its ID in the variables and in the request's header.
---@param variable any $snowflake_id
---@param is_subrequest boolean
---@param header string
local function assign(variable, is_subrequest, header)
    local has_header, has_other_spelling, trace_id, trace_id_length = headers.survey(header)
    if variable.len == 0 then
        local kept = record.get()
        if kept.id.length == 0 then
            choose_id(kept, header, has_header)
        end
        variables.set_all(variable, kept)
        variables.set_trace_id(variable, trace_id, trace_id_length)
    end
    -- nginx gives a subrequest a shallow copy of the header list, which is not safe to change.
    if not is_subrequest then
        headers.send_upstream(header, variable.data, variable.len, has_other_spelling)
    end
end

---@param header? string
---@return any variable $snowflake_id, assigned now if it was empty
---@return boolean is_subrequest
local function assigned(header)
    local variable, is_subrequest = present_request()
    if variable.len == 0 then
        assign(variable, is_subrequest, header_name(header))
    end
    return variable, is_subrequest
end

---@class snowflake.request.Options
---@field header? string the name of the header, in both directions; "X-Request-Id" by default

---Sets the options of every request. Call it in init_by_lua or init_worker_by_lua; it raises elsewhere.
---@param options? snowflake.request.Options
function request.setup(options)
    if options ~= nil and type(options) ~= "table" then
        error("options must be a table, got " .. type(options), 2)
    end
    options = options or {}
    for name in pairs(options) do
        if name ~= "header" then
            error("unknown option '" .. tostring(name) .. "': the only option is 'header'", 2)
        end
    end
    check_header(options.header)
    if not SETUP_PHASES[ngx.get_phase()] then
        error(
            "request.setup changes every request, so call it in init_by_lua or init_worker_by_lua. "
                .. 'To name the header of one request, call request.start("X-Its-Name")',
            2
        )
    end
    default_header = options.header or headers.DEFAULT_NAME
end

---Returns this client request's ID, in any phase of a request. The first call makes it.
---@param header? string the header's name, if this call is the first
---@return string id
function request.id(header)
    check_header(header)
    local variable = assigned(header)
    return ffi.string(variable.data, variable.len)
end

---Sends the ID upstream, in place of whatever the client sent. Call it in server_rewrite_by_lua.
---@param header? string the header's name for the rest of this request
function request.start(header)
    check_header(header)
    local variable, is_subrequest = present_request()
    if header and not is_subrequest then
        record.set_header(header)
    end
    assign(variable, is_subrequest, header_name(header))
end

---Sends the ID to the client, in place of any copy from the upstream. Call it in header_filter_by_lua.
---@param header? string the header's name, in place of the one that `start` used
function request.header_filter(header)
    check_header(header)
    local variable, is_subrequest = assigned(header)
    if not is_subrequest then
        headers.send_to_client(header_name(header), variable.data, variable.len)
    end
end

---Fills in the log's variables for a request that never reached `start`, and reads the trace ID again, as a
---tracer may have set it since. Call it in log_by_lua.
---@param header? string the header's name, if this call is the first
function request.log(header)
    check_header(header)
    local variable = assigned(header)
    variables.set_trace_id(variable, headers.trace_id())
end

return request
