-- Whether a request comes from a trusted peer, for the gateway plugins.

-- APISIX and Kong both come with this library.
local ipmatcher = require "resty.ipmatcher" --[[@as any]]

-- The matcher of each list of addresses, for as long as a route has that list.
local matchers = setmetatable({}, { __mode = "k" })

local peers = {}

---Tests the peer's own address. $remote_addr may be one that the peer has only reported.
---@param trusted_addresses? string[] IP addresses and CIDR blocks
---@return boolean
function peers.is_trusted(trusted_addresses)
    if type(trusted_addresses) ~= "table" then
        return false
    end
    local matcher = matchers[trusted_addresses] or assert(ipmatcher.new(trusted_addresses))
    matchers[trusted_addresses] = matcher
    return matcher:match(ngx.var.realip_remote_addr) == true
end

return peers
