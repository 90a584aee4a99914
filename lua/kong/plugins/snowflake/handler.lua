-- The Kong plugin `snowflake`: one ID for each request. docs/gateways.md is the reference.

-- luacheck: globals kong
---@diagnostic disable: undefined-global

local ffi = require "ffi"
local headers = require "snowflake.request.headers"
local peers = require "snowflake.request.peers"
local snowflake = require "snowflake"
local yaml = require "lyaml" --[[@as any]]

local NO_OPTIONS =
    "set SNOWFLAKE_OPTIONS to snowflake.init's options in YAML or JSON, such as '{machine_id: 0}'"

-- Kong loads its plugins for TCP and UDP too, where this one never runs.
local is_http = ngx.config.subsystem == "http"

local handler = {
    VERSION = snowflake._VERSION,
    -- Just before correlation-id, and so before every plugin that traces, authenticates, limits or logs.
    PRIORITY = 100002,
}

---A plugin's settings are the same on every node of a cluster, and a machine ID must not be. So the options
---come from the environment.
---@return table
local function read_options()
    local is_yaml, options = pcall(yaml.load, os.getenv "SNOWFLAKE_OPTIONS" or "")
    if not is_yaml or type(options) ~= "table" then
        error(NO_OPTIONS, 0)
    end
    return options
end

-- The master loads this file, and only the master sees the environment. A bad option stops the start here.
if is_http and ngx.get_phase() == "init" then
    snowflake.init(read_options())
end

function handler.init_worker()
    if is_http then
        snowflake.init()
    end
end

---Gives the request its ID, and sends it upstream.
---@param conf table
function handler.access(_, conf)
    local name, shared = conf.header_name, kong.ctx.shared
    local has_header, has_other_spelling = headers.survey(name)
    local is_trusted = has_header and peers.is_trusted(conf.trusted_addresses)
    shared.snowflake_id, shared.snowflake_source = headers.choose_id(name, is_trusted)
    if has_other_spelling then
        headers.clear_other_spellings(name)
    end
    -- Kong wraps this function, to keep its cache of $http_ variables right.
    ngx.req.set_header(name, shared.snowflake_id)
end

---@param conf table
function handler.header_filter(self, conf)
    local shared = kong.ctx.shared
    if not shared.snowflake_id then
        -- Kong or an earlier plugin has ended the request.
        handler.access(self, conf)
    end
    if conf.include_in_response then
        headers.send_to_client(conf.header_name, shared.snowflake_id, #shared.snowflake_id)
    end
end

---Adds the fields of snowflake.conf's log to what the logger plugins write.
function handler.log()
    local shared = kong.ctx.shared
    if not shared.snowflake_id then
        return
    end
    local parts = snowflake.describe(shared.snowflake_id)
    kong.log.set_serialize_value("snowflake", {
        id = shared.snowflake_id,
        id_source = shared.snowflake_source,
        id_time = parts and parts.time or "",
        id_node = parts and tostring(parts.node) or "",
        id_sequence = parts and tostring(parts.sequence) or "",
        trace_id = ffi.string(headers.trace_id()),
    })
end

return handler
