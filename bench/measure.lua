-- Times functions side by side, on any Lua. Rows are `work<TAB>ours<TAB>peer<TAB>peer's`, in nanoseconds.
local measure = { print = print }

local BURST, ROUNDS, BURSTS = 2000, 15, 20
local load = loadstring or load

-- A chunk of its own gives each case its own trace. The results are kept, so none is optimised away, and
-- they become garbage in the next burst, whose time includes collecting it.
local LOOP = [[
    local call, input, kept, size = ...
    return function()
        for index = 1, size do
            kept[index] = call(input[index])
        end
    end
]]

function measure.median(values)
    table.sort(values)
    return values[math.floor((#values + 1) / 2)]
end

-- A node has 4,096 IDs a millisecond, so bursts are a millisecond apart. Sleeping would cool the caches.
local function round(burst)
    local total = 0
    for _ = 1, BURSTS do
        local began = os.clock()
        burst()
        local ended = os.clock()
        total = total + ended - began
        repeat
        until os.clock() > ended + 0.001
    end
    return total / BURSTS / BURST * 1e9
end

-- The median CPU time of a call of each function, over alternating rounds.
function measure.calls(functions, input)
    local bursts, times = {}, {}
    for index, call in ipairs(functions) do
        bursts[index], times[index] = assert(load(LOOP))(call, input or {}, {}, BURST), {}
    end
    for count = 1, ROUNDS do
        for index, burst in ipairs(bursts) do
            times[index][count] = round(burst)
        end
    end
    for index, list in ipairs(times) do
        times[index] = measure.median(list)
    end
    return times
end

-- A row for each peer, given as name and function in turn.
function measure.race(work, input, ours, ...)
    local peers, functions = { ... }, { ours }
    for index = 2, #peers, 2 do
        functions[#functions + 1] = peers[index]
    end
    local times = measure.calls(functions, input)
    for index = 2, #times do
        measure.print(("%s\t%.1f\t%s\t%.1f"):format(work, times[1], peers[2 * index - 3], times[index]))
    end
    if #times == 1 then
        measure.print(("%s\t%.0f ns"):format(work, times[1]))
    end
end

return measure
