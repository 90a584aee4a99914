-- What is particular to nginx: the master, worker IDs, yielding, the cached time and the error log.
-- Outside nginx each has its plain meaning.

local ngx = ngx

local _M = { present = ngx ~= nil and ngx.get_phase ~= nil }

---@type any
local ffi, C
if jit then
    ffi, C = require "ffi", require "snowflake.library"
end

if _M.present then
    -- The address of what ngx.now() reads, so that an ID takes one C call and not two.
    ffi.cdef 'extern const SfCachedTime *sf_ngx_time[1] asm("ngx_cached_time");'
    _M.cached_time = ffi.C.sf_ngx_time
end

---@return boolean
function _M.in_master()
    return _M.present and ngx.get_phase() == "init"
end

---The privileged agent has no worker ID, and shares worker 0's node.
---@return integer
function _M.worker_id()
    return _M.present and ngx.worker.id() or 0
end

---Whether a C function that cannot be yielded across, such as require or gsub, is on the stack.
---ngx.sleep fails there too, but only after it has set a timer, which would wake the request later on.
---@return boolean
local function under_c_call()
    for level = 2, math.huge do
        local frame = debug.getinfo(level, "Sf")
        if not frame then
            break
        elseif frame.what == "C" and frame.func ~= pcall and frame.func ~= xpcall then
            return true
        end
    end
    return false
end

---Lets the worker serve others for a millisecond. False where the caller cannot yield.
---@return boolean
function _M.sleep()
    return _M.present and not under_c_call() and (pcall(ngx.sleep, 0.001))
end

---@type any
local line

---Moves the library's waiting lines to the error log.
function _M.flush_log()
    local level = line and C.sf_take_log(line) or 0
    while level ~= 0 do
        ngx.log(level, ffi.string(line[0]))
        level = C.sf_take_log(line)
    end
end

---Sends the library's lines to the error log from now on, since its threads cannot call ngx.log.
---Only init_worker's Lua VM is sure to last; elsewhere they go to standard error, which nginx logs too.
function _M.collect_log()
    if
        _M.present
        and not line
        and ngx.get_phase() == "init_worker"
        and ngx.timer.every(0.25, _M.flush_log)
    then
        line = ffi.new "const char *[1]"
        _M.flush_log()
    end
end

---Counts a request that had to do without an ID, and logs the cause at a bounded rate.
---@param handle any the generator's, if there is one
---@param cause string
function _M.fell_back(handle, cause)
    C.sf_fell_back(handle and handle[0], cause)
    _M.flush_log()
end

return _M
