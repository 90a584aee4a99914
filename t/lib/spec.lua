-- Helpers for specs, to call from a content handler.
local spec = {}

local function connect(port)
    local socket = ngx.socket.tcp()
    assert(socket:connect("127.0.0.1", port or tonumber(ngx.var.server_port)))
    return socket
end

local function exchange(socket, path, headers)
    assert(socket:send("GET " .. path .. " HTTP/1.0\r\n" .. (headers or "") .. "\r\n"))
    local head, body = assert(socket:receive "*a"):match "^(.-\r\n)\r\n(.*)$"
    socket:close()
    return body, tonumber(head:match " (%d+)"), head
end

-- Returns the body, status and head of a request to this server. Each line of `headers` ends in CRLF.
function spec.get(path, headers, port)
    return exchange(connect(port), path, headers)
end

-- Returns the first true result of `condition`.
function spec.wait_for(what, condition)
    local deadline = ngx.now() + 30
    repeat
        local result = condition()
        if result then
            return result
        end
        ngx.sleep(0.002)
    until ngx.now() > deadline
    error("gave up waiting for " .. what, 2)
end

-- Requests `path` once from each worker, or from `count` of them. Returns the bodies, then the pids.
function spec.each_worker(path, count)
    local bodies, pids, seen = {}, {}, {}
    spec.wait_for("every worker", function()
        -- The kernel picks a worker per connection, so ask who it is and then use that connection.
        local socket = connect()
        assert(socket:send "GET /spec/pid HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert(socket:receiveuntil "\r\n\r\n"())
        local pid = assert(tonumber((socket:receive())))
        if seen[pid] then
            socket:close()
        else
            seen[pid] = true
            pids[#pids + 1] = pid
            bodies[#pids] = exchange(socket, path)
        end
        return #pids == (count or ngx.worker.count())
    end)
    return bodies, pids
end

return spec
