-- Keeps several workers issuing at once, and compares what they issue.
local spec = require "spec"

local issuers = {}

-- Sends the pid, and then IDs until the client leaves.
function issuers.serve()
    ngx.say(ngx.worker.pid())
    while ngx.flush(true) do
        ngx.say(table.concat(assert(require("snowflake").next_ids(20)), " "))
        ngx.sleep(0.001)
    end
end

-- Connects until `count` workers are issuing, those in `sockets` among them. Returns their sockets by pid.
function issuers.start(count, sockets)
    sockets = sockets or {}
    spec.wait_for(count .. " issuing workers", function()
        local socket = ngx.socket.tcp()
        assert(socket:connect("127.0.0.1", tonumber(ngx.var.server_port)))
        socket:send "GET /issue HTTP/1.0\r\n\r\n"
        local pid = socket:receiveuntil "\r\n\r\n"() and socket:receive()
        if pid and not sockets[pid] then
            sockets[pid] = socket
        else
            socket:close()
        end
        return require "table.nkeys"(sockets) == count
    end)
    return sockets
end

-- Reads each socket until its IDs are 100 ms past this call, so that all cover the same time.
function issuers.count_duplicates(sockets)
    local seen, duplicates, deadline = {}, 0, ngx.now() * 1000 + 100
    for _, socket in pairs(sockets) do
        repeat
            local line = assert(socket:receive())
            for id in line:gmatch "%d+" do
                duplicates, seen[id] = duplicates + (seen[id] and 1 or 0), true
            end
        until require("snowflake").parse(line:match "%d+") > deadline
        socket:close()
    end
    return duplicates
end

return issuers
