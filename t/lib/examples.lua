-- Runs the Lua blocks of one page of the docs, in order. `print(...) --> text` must print that text.
--
--   lua examples.lua PAGE FOLDER REDIS_URL
local page, dir, url = ...
snowflake = require "snowflake" -- luacheck: ignore 111

local module, printed = require "snowflake", nil

-- Only the folders, the address of Redis and the host's name are the test's own.
for _, name in ipairs { "init", "new" } do
    local real = module[name]
    module[name] = function(first, second)
        local options = second or first
        options.runtime_dir, options.state_dir = dir, dir
        return real(first, second)
    end
end
local ordinal = module.ordinal
function module.ordinal(name)
    return ordinal(name or "gateway-1")
end

local function show(...)
    local words = { ... }
    for index, word in ipairs(words) do
        words[index] = tostring(word)
    end
    printed = table.concat(words, " ")
end

local function expect(text)
    assert(printed == text, ("printed %s, but the page says %s"):format(printed, text))
end

local count = 0
for block in assert(io.open(page)):read("*a"):gmatch "\n```lua\n(.-)\n```" do
    local code = block:gsub("redis://redis:6379", url):gsub("%-%-> ([^\n]*)", "expect [[%1]]")
    assert(
        not block:gsub("redis://redis:6379", ""):find "://",
        "this block names a server that is not the test's"
    )
    assert(load("local print, expect = ... " .. code, "=" .. page))(show, expect)
    count = count + 1
end
print(count .. " blocks")
