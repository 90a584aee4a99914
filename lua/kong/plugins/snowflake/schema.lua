-- The settings of the Kong plugin `snowflake`. docs/gateways.md is the reference.

local headers = require "snowflake.request.headers"
local typedefs = require "kong.db.schema.typedefs" --[[@as any]]

---@param name string
---@return boolean valid, string? fault
local function check_header_name(name)
    local fault = headers.check_name(name)
    return fault == nil, fault
end

local settings = {
    {
        header_name = {
            type = "string",
            required = true,
            default = headers.DEFAULT_NAME,
            custom_validator = check_header_name,
        },
    },
    { include_in_response = { type = "boolean", required = true, default = true } },
    { trusted_addresses = { type = "array", len_min = 1, elements = typedefs.ip_or_cidr } },
}

return {
    name = "snowflake",
    fields = {
        -- Kong knows the consumer only after this plugin has run.
        { consumer = typedefs.no_consumer },
        { protocols = typedefs.protocols_http },
        { config = { type = "record", fields = settings } },
    },
}
