-- snowflake.request in a stream block: one ID for each connection. A connection has no headers, no
-- redirects and no subrequests, so plain variables are enough.

local generator = require "snowflake.generator"
local headers = require "snowflake.request.headers"
local snowflake = require "snowflake"

local ngx = ngx
local var = ngx.var

local NO_INCLUDE = "$snowflake_id is not declared: add `include snowflake-stream.conf;` to the stream block"
local OWN_LUA = " (a stream block has its own Lua state, and needs its own calls of snowflake.init)"

local stream = {}

---Stands in for $request_id, which a stream block lacks.
---@param cause string
---@return string
local function fall_back(cause)
    headers.report_fallback(cause)
    return ngx.md5(table.concat({ var.hostname, var.pid, var.connection, var.msec }, " "))
end

---Returns this connection's ID. The first call makes it, and fills in the variables.
---@return string id
function stream.id()
    local id = var.snowflake_id
    if id == nil then
        ngx.ctx.snowflake_id = ngx.ctx.snowflake_id or fall_back(NO_INCLUDE)
        return ngx.ctx.snowflake_id
    elseif id ~= "" then
        return id
    end

    local made, cause = snowflake.next_id()
    if made then
        local parts = assert(snowflake.describe(made))
        var.snowflake_id = made
        var.snowflake_time, var.snowflake_node, var.snowflake_sequence =
            parts.time, parts.node, parts.sequence
    else
        var.snowflake_id = fall_back(generator.current.handle and cause or cause .. OWN_LUA)
        var.snowflake_source = "fallback"
    end
    return var.snowflake_id
end

---Gives the connection its ID as it opens. Call it in preread_by_lua.
function stream.start()
    stream.id()
end

---Gives an ID to a connection that was refused before preread_by_lua. Call it in log_by_lua.
stream.log = stream.start

local function no_headers()
    error("a stream connection has no headers: use request.start, request.id and request.log", 2)
end

stream.setup = no_headers
stream.header_filter = no_headers

return stream
