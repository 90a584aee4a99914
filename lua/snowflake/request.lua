-- One ID per client request: the same upstream, downstream and in the log.
--
-- The ID lives in $snowflake_id, which outlasts internal redirects where ngx.ctx does not, and in the
-- request's own header, which is all that ngx.location.capture hands to a subrequest.
local snowflake = require "snowflake"
local generator = require "snowflake.generator"
local native = require "snowflake.native" --[[@as snowflake.Ffi]]
local nginx = require "snowflake.nginx"

local ngx = ngx
local var = ngx.var
local set_request_header = ngx.req.set_header

-- What may be passed on from a peer: it stays plain text in any header or log format.
local TOKEN = [[\A[A-Za-z0-9._:=+/-]{1,128}\z]]
local NO_INCLUDE = "$snowflake_id is not declared: add `include snowflake.conf;` to the http block"

local header = "X-Request-Id"

---@class snowflake.request
local request = {}

---@return string? token the request's header, if there is just one and it is a short token
local function incoming_id()
    local value = ngx.req.get_headers(0)[header]
    if type(value) == "string" and ngx.re.find(value, TOKEN, "jo") then
        return value
    end
end

---Counts a request that had to do without an ID, and logs the cause at a bounded rate.
---@param cause string
local function fell_back(cause)
    local handle = generator.current.handle
    native.C.sf_fell_back(handle and handle[0], cause)
    nginx.flush_log()
end

---@return string id
---@return string? source nil for the usual "made", which is the default of $snowflake_source
local function choose_id()
    local inherited = var.snowflake_trusted == "1" and incoming_id()
    if inherited then
        return inherited, "inherited"
    end
    local id, err = snowflake.next_id()
    if id then
        return id
    end
    fell_back(err --[[@as string]])
    return var.request_id, "fallback"
end

---Serves a configuration that lacks the variables, so that the mistake is logged and costs no request.
---@return string id
local function id_without_include()
    local ctx = ngx.ctx
    if not ctx.snowflake_id then
        fell_back(NO_INCLUDE)
        ctx.snowflake_id = var.request_id
    end
    return ctx.snowflake_id
end

---@param resend boolean whether to set the request header even if the ID is not new
---@return string id
local function current_id(resend)
    local id = var.snowflake_id
    if id == nil then
        id, resend = id_without_include(), true
    elseif id == "" then
        -- This is the parent's ID, or the client's own value if the parent has none yet. A subrequest may
        -- share its parent's variables, so it must not store what it cannot vouch for.
        local parents = ngx.is_subrequest and incoming_id()
        if parents then
            return parents
        end
        local source
        id, source = choose_id()
        var.snowflake_id, resend = id, true
        if source then
            var.snowflake_source = source
        end
    end
    -- nginx gives a subrequest a shallow copy of the header list, which is not safe to change.
    if resend and not ngx.is_subrequest then
        set_request_header(header, id)
    end
    return id
end

---@class snowflake.request.Options
---@field header? string the name of the header, in both directions; "X-Request-Id" by default

---Sets the options. Call it in init_by_lua or init_worker_by_lua; it raises on a bad one.
---@param options? snowflake.request.Options
function request.setup(options)
    if options ~= nil and type(options) ~= "table" then
        error("options must be a table, got " .. type(options), 2)
    end
    for name in pairs(options or {}) do
        if name ~= "header" then
            error("unknown option '" .. tostring(name) .. "': the only option is 'header'", 2)
        end
    end
    local name = options and options.header
    if name ~= nil and not (type(name) == "string" and name:find "^%w[%w-]*$") then
        error("header must be a name of letters, digits and hyphens, such as 'X-Request-Id'", 2)
    end
    header = name or "X-Request-Id"
end

---Returns this client request's ID, in any phase of a request. The first call makes it.
---@return string id
function request.id()
    return current_id(false)
end

---Sends the ID upstream, in place of whatever the client sent. Call it in access_by_lua, or earlier in
---server_rewrite_by_lua.
function request.start()
    current_id(true)
end

---Sends the ID to the client, in place of any copy from the upstream. Call it in header_filter_by_lua.
function request.header_filter()
    if not ngx.is_subrequest then
        ngx.header[header] = current_id(false)
    end
end

---Decodes the ID into $snowflake_time, $snowflake_node and $snowflake_sequence, which stay blank for a value
---that is not one of our IDs. Call it in log_by_lua.
function request.log()
    local id = var.snowflake_id
    if id == "" and not ngx.is_subrequest then
        id = current_id(false)
    end
    local time, node, sequence = native.log_fields(generator.current.codec, id or "")
    if time then
        var.snowflake_time = time
        var.snowflake_node = node
        var.snowflake_sequence = sequence
    end
end

return request
