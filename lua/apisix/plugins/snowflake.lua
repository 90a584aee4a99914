-- The APISIX plugin `snowflake`: one ID for each request. docs/gateways.md is the reference.

local core = require "apisix.core" --[[@as any]]
local ffi = require "ffi"
local headers = require "snowflake.request.headers"
local peers = require "snowflake.request.peers"
local plugins = require "apisix.plugin" --[[@as any]]
local snowflake = require "snowflake"

local plugin = {
    name = "snowflake",
    version = 0.1,
    -- Just before request-id, and so before every plugin that traces, authenticates or limits.
    priority = 12016,
    -- A route's own settings replace those of a global rule.
    run_policy = "prefer_route",
    schema = {
        type = "object",
        properties = {
            header_name = { type = "string", default = headers.DEFAULT_NAME },
            include_in_response = { type = "boolean", default = true },
            trusted_addresses = { type = "array", minItems = 1, items = { type = "string" } },
        },
        additionalProperties = false,
    },
}

---@param conf table
---@return boolean valid, string? fault
function plugin.check_schema(conf)
    local valid, fault = core.schema.check(plugin.schema, conf)
    if not valid then
        return false, fault
    end
    fault = headers.check_name(conf.header_name)
    if fault then
        return false, "header_name: " .. fault
    end
    for _, address in ipairs(conf.trusted_addresses or {}) do
        if not core.ip.validate_cidr_or_ip(address) then
            return false, "trusted_addresses: not an IP address or a CIDR block: " .. address
        end
    end
    return true
end

---APISIX calls this in each worker and in the privileged agent, and again when it reloads its plugins.
function plugin.init()
    -- A bad option raises, which here would keep APISIX from loading its other plugins.
    local accepted, fault = pcall(snowflake.init, plugins.plugin_attr(plugin.name) or {})
    if not accepted then
        core.log.error("snowflake: plugin_attr.snowflake: ", fault)
    end
end

-- APISIX declares $apisix_request_id only on its own build of OpenResty.
---@type boolean?
local has_log_variable

---@param conf table
---@param ctx table
---@param has_header boolean
local function choose_id(conf, ctx, has_header)
    local is_trusted = has_header and peers.is_trusted(conf.trusted_addresses)
    ctx.snowflake_id, ctx.snowflake_source = headers.choose_id(conf.header_name, is_trusted)
    if has_log_variable == nil then
        has_log_variable = ngx.var.apisix_request_id ~= nil
    end
    if has_log_variable then
        ctx.var.apisix_request_id = ctx.snowflake_id
    end
end

---Gives the request its ID, unless it has one, and sends it upstream.
---@param conf table
---@param ctx table APISIX's context of the request
function plugin.rewrite(conf, ctx)
    local name = conf.header_name
    local has_header, has_other_spelling = headers.survey(name)
    if not ctx.snowflake_id then
        choose_id(conf, ctx, has_header)
    end
    headers.send_upstream(name, ctx.snowflake_id, #ctx.snowflake_id, has_other_spelling)
    if has_header or has_other_spelling then
        -- APISIX may have cached the client's value, to match a route.
        ctx.var["http_" .. name:lower():gsub("-", "_")] = nil
    end
end

---@param conf table
---@param ctx table
function plugin.header_filter(conf, ctx)
    if not ctx.snowflake_id then
        -- An earlier plugin has ended the request.
        plugin.rewrite(conf, ctx)
    end
    if conf.include_in_response then
        headers.send_to_client(conf.header_name, ctx.snowflake_id, #ctx.snowflake_id)
    end
end

-- The variables of snowflake.conf, for the logger plugins. Each is worked out only if a plugin reads it.

for _, name in ipairs { "snowflake_id", "snowflake_source" } do
    core.ctx.register_var(name, function(ctx)
        return ctx[name]
    end)
end

for _, part in ipairs { "time", "node", "sequence" } do
    core.ctx.register_var("snowflake_" .. part, function(ctx)
        local parts = ctx.snowflake_id and snowflake.describe(ctx.snowflake_id)
        return parts and tostring(parts[part]) or ""
    end)
end

core.ctx.register_var("snowflake_trace_id", function()
    return ffi.string(headers.trace_id())
end)

return plugin
