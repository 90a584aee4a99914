-- Runs the Lua blocks of one page of the manual, in order. `print(...) --> text` must print that text.
--
--   lua examples.lua BLOCK_FILE...

-- A page requires the module once, or takes that for granted.
snowflake = require "snowflake" -- luacheck: ignore 111

local module, printed = require "snowflake", nil

-- The host's name is the test's own.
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
    if printed ~= text then
        error(("printed %s, but the page says %s"):format(printed, text), 2)
    end
end

for _, file in ipairs(arg) do
    local code = assert(io.open(file)):read("*a"):gsub("%-%-> ([^\n]*)", "expect [[%1]]")
    assert(load("local print, expect = ... " .. code, "=" .. file:match "[^/]*$"))(show, expect)
end
print(#arg .. " blocks")
