-- The variables of snowflake.conf, read and written in place.
--
-- ngx.var hashes the name and copies the value each time, which costs more than making the ID. nginx keeps
-- a request's variables in one array, in the same order for every request. So one look-up finds
-- $snowflake_id, and each of the others lies at a distance from it that is measured once.

local ffi = require "ffi"
local base = require "resty.core.base"

ffi.cdef [[
/* nginx's ngx_str_t and ngx_variable_value_t */
typedef struct {
    size_t len;
    const char *data;
} sf_ngx_str_t;

typedef struct {
    unsigned len:28, valid:1, no_cacheable:1, not_found:1, escape:1;
    const char *data;
} sf_ngx_value_t;

uintptr_t sf_ngx_hash(const char *data, size_t len) asm("ngx_hash_key");
sf_ngx_value_t *sf_ngx_get_variable(void *r, sf_ngx_str_t *name, uintptr_t hash) asm("ngx_http_get_variable");
]]

local get_request = base.get_request

local NAMES = {
    id = "snowflake_id",
    source = "snowflake_source",
    time = "snowflake_time",
    node = "snowflake_node",
    sequence = "snowflake_sequence",
    trace_id = "snowflake_trace_id",
}

---@param name string one of NAMES, which keeps its characters alive
---@return fun(): any look_up gives the variable's value in the present request
local function look_up_of(name)
    local text, hash = ffi.new("sf_ngx_str_t", #name, name), ffi.C.sf_ngx_hash(name, #name)
    return function()
        return (ffi.C.sf_ngx_get_variable(get_request(), text, hash))
    end
end

local look_up_id = look_up_of(NAMES.id)

---A variable is in the array only if the configuration uses it. Any other is made anew at each look-up.
---@param name string
---@return any value nil if it is not in the array
local function place_in_array(name)
    local look_up = look_up_of(name)
    local value = look_up()
    return value ~= nil and value == look_up() and value or nil
end

---@return table<string, integer> distances from $snowflake_id, of the variables that are in the array
local function measure_distances()
    local found, id = {}, place_in_array(NAMES.id)
    for key, name in pairs(NAMES) do
        local value = id and place_in_array(name)
        found[key] = value and tonumber(value - id)
    end
    return found
end

---@type table<string, integer>
local distances

---@param value any
---@param data ffi.cdata* characters that last as long as the request
---@param length integer
local function point(value, data, length)
    value.data, value.len, value.valid = data, length, 1
end

---Does nothing for a variable that the configuration lacks, as an older snowflake.conf may.
---@param id any
---@param distance? integer
---@param data ffi.cdata*
---@param length integer
local function set(id, distance, data, length)
    if distance then
        point(id[distance], data, length)
    end
end

local variables = {}

---Call it only in a real request: a timer has no variables.
---@return any id the present request's $snowflake_id, whose `len` is 0 until `set_all`
function variables.find()
    distances = distances or measure_distances()
    if not distances.id then
        -- A stand-in, so that a missing include costs no request.
        ngx.ctx.snowflake_variable = ngx.ctx.snowflake_variable or ffi.new "sf_ngx_value_t"
        return ngx.ctx.snowflake_variable
    end
    local id = look_up_id()
    if id == nil then
        error "cannot evaluate $snowflake_id"
    end
    return id
end

---Call it after `find`.
---@return boolean
function variables.are_declared()
    return distances.id ~= nil
end

---Sets every variable but the trace ID.
---@param id any what `find` returned
---@param kept any the request's record
function variables.set_all(id, kept)
    local fields = kept.fields
    point(id, kept.id.data, kept.id.length)
    set(id, distances.source, kept.source.data, kept.source.length)
    set(id, distances.time, fields.time, fields.time_length)
    set(id, distances.node, fields.node, fields.node_length)
    set(id, distances.sequence, fields.sequence, fields.sequence_length)
end

---@param id any what `find` returned
---@param data ffi.cdata*
---@param length integer
function variables.set_trace_id(id, data, length)
    set(id, distances.trace_id, data, length)
end

return variables
