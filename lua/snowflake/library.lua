-- Finds libsnowflake.so through package.cpath, and makes sure that it matches these Lua files.

local ffi = require "ffi"

-- LuaJIT has one C namespace, and refuses to declare a type twice.
if not pcall(ffi.typeof, "SfParts") then
    ffi.cdef((require "snowflake.cdef"))
end

local path, tried = package.searchpath("libsnowflake", package.cpath)
if not path then
    error(
        "cannot find libsnowflake.so: run `make install`, or add its folder to lua_package_cpath" .. tried,
        0
    )
end

---@type any
local library = ffi.load(path)

local found, abi = pcall(function()
    return library.sf_abi()
end)
if not found or abi ~= library.SF_ABI_VERSION then
    local message = "%s has ABI version %s, but snowflake.lua needs %d: install both from one release. "
        .. "nginx's master keeps a library that it has loaded, so then restart nginx or send it USR2"
    error(message:format(path, found and abi or "unknown", library.SF_ABI_VERSION), 0)
end

return library
