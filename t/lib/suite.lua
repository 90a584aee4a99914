-- Runs one file of t/behaviour, unchanged, on any Lua, and prints TAP.
--
--   lua suite.lua FILE FOLDER
local snowflake = require "snowflake"

local suite = { dir = arg[2], T = 1800000000000 }
local count, failed = 0, false

function suite.test(title, body)
    local ok, message = xpcall(body, debug.traceback)
    count, failed = count + 1, failed or not ok
    print(("%s %d - %s"):format(ok and "ok" or "not ok", count, title))
    if not ok then
        print((("# " .. message):gsub("\n", "\n# ")))
    end
end

function suite.same(got, expected, path)
    if type(got) == "table" and type(expected) == "table" then
        for _, keys in ipairs { got, expected } do
            for key in pairs(keys) do
                suite.same(got[key], expected[key], (path or "") .. "." .. key)
            end
        end
    elseif got ~= expected then
        error(("%s: got %s, expected %s"):format(path or "value", tostring(got), tostring(expected)), 2)
    end
end

local function has(text, part)
    assert(tostring(text):find(part, 1, true), ("no %q in %q"):format(part, tostring(text)))
end

function suite.refused(code, part, result, message, got_code)
    suite.same({ result, got_code }, { nil, code })
    has(message, part)
end

-- Misuse is raised at the line of the call.
function suite.raises(part, call, ...)
    local ok, message = pcall(function(...)
        return nil, call(...)
    end, ...)
    assert(not ok, "nothing was raised for " .. part)
    has(message, part)
    has(message, "suite.lua:")
end

-- A generator of node 1 whose time is `clock.ms`.
function suite.injected(options, node)
    local clock = { ms = suite.T }
    options = options or {}
    options.now = function()
        return clock.ms
    end
    return assert(snowflake.new(node or 1, options)), clock
end

-- The time of an ID, from T on, and its sequence.
function suite.place(generator, id)
    local unix_ms, _, sequence = assert(generator:parse(assert(id)))
    return { unix_ms - suite.T, sequence }
end

function suite.with_dirs(options)
    options.runtime_dir, options.state_dir = suite.dir, suite.dir
    return options
end

package.loaded.suite = suite
dofile(arg[1])
print("1.." .. count)
os.exit(failed and 1 or 0, true)
