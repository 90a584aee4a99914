-- The script of version 0.1, unchanged below this comment. upgrade.rs calls it as that version does.
-- luacheck: read globals ARGV KEYS cjson redis

-- The only code that changes a pool. A pool is one hash that never expires:
--
--   format   1
--   layout   the fields of the layout that all its hosts use, from the first grant on
--   opens    the time before which only holders are served
--   <id>     JSON: { name, host, token, manual, after, ends, seen, heir }; no token once it is released
--
-- The holder of an ID issues only times in (after, ends], and the next holder's `after` is that `ends`.
-- `manual` marks a hand-set ID. `heir` is the token of one that takes over from its own host's lease.
-- Times are Unix milliseconds by Redis's clock.

-- Three renewals: long enough for every living holder to have called.
local QUIET_MS = 3000
-- A host's clock may be this far from ours.
local SKEW_MS = 3000
-- A released range may end this far ahead and still be handed on; the next holder waits it out.
local HANDOVER_MS = 2000

local key, ask = KEYS[1], cjson.decode(ARGV[1])
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local format, layout, opens = unpack(redis.call("HMGET", key, "format", "layout", "opens"))
if format and format ~= "1" then
    return { "refused", "has format " .. format .. ", from a newer snowflake: upgrade this one" }
end

-- A pool that is missing, or older than this script's stay in Redis, may have lost holders.
if not format or ask.restarted then
    opens = now + QUIET_MS
    redis.call("HSET", key, "format", 1, "opens", opens)
end
opens = tonumber(opens)

if layout and layout ~= ask.layout then
    return { "refused", "has another layout (" .. layout .. "): use that layout, or another pool" }
end

local function load(id)
    local text = redis.call("HGET", key, id)
    return text and cjson.decode(text)
end

local function save(id, entry)
    entry.seen = now
    redis.call("HSET", key, "layout", ask.layout, id, cjson.encode(entry))
end

-- A hand-set host goes on without Redis, so only its own release frees its ID.
local function is_free(entry)
    if not entry.token then
        return entry.ends <= now + HANDOVER_MS
    end
    return not entry.manual and not entry.heir and entry.ends < now
end

local function grant(id, entry, after)
    local ours = entry and entry.token == ask.token
    local ends = math.max(now + ask.ttl_ms, ask.ends or 0, ours and entry.ends or 0)
    after = ours and entry.after or after
    save(id, {
        name = ask.name,
        host = ask.host,
        token = ask.token,
        manual = ask.manual,
        after = after,
        ends = ends,
        heir = ours and entry.heir or nil,
    })
    return { "granted", "", id, after, ends }
end

local function release()
    local entry = load(ask.id)
    if entry and entry.token == ask.token then
        entry.ends = math.max(entry.after, ask.ends)
        entry.token, entry.manual, entry.heir = entry.heir, entry.manual or entry.heir ~= nil, nil
        save(ask.id, entry)
    elseif entry and entry.heir == ask.token then
        entry.heir = nil
        save(ask.id, entry)
    end
    return { "released", "" }
end

local function watch(id)
    local entry = load(id)
    if entry and entry.token == ask.token then
        return grant(id, entry)
    elseif now < opens and not ask.id then
        return { "wait", "", opens - now }
    elseif not entry then
        return grant(id, entry, 0)
    elseif entry.token and entry.manual then
        if entry.host == ask.host or entry.seen + QUIET_MS < now then
            return grant(id, entry, 0)
        end
    elseif is_free(entry) or entry.ends < now then
        return grant(id, entry, entry.ends)
    elseif entry.token and entry.host == ask.host then
        -- Our own draining workers lease it, and share their counters with us.
        entry.heir = ask.token
        save(id, entry)
        return { "granted", "", id, 0, entry.ends }
    end
    return { "taken", entry.name }
end

local function renew(id)
    local entry = load(id)
    if entry and entry.token == ask.token then
        return grant(id, entry)
    elseif ask.ends >= now and (not entry or is_free(entry)) then
        -- Redis has lost our record, and nobody has come in between.
        return grant(id, entry, entry and entry.ends or 0)
    end
    return { "taken", entry and entry.name or "" }
end

local function lease()
    if math.abs(ask.clock - now) > SKEW_MS then
        return {
            "refused",
            "finds this host's clock " .. ask.clock - now .. " ms off its own: set the clocks",
        }
    elseif now < opens then
        return { "wait", "", opens - now }
    end

    local fields, entries = redis.call("HGETALL", key), {}
    for index = 1, #fields, 2 do
        local id = tonumber(fields[index])
        if id and id >= ask.low and id <= ask.high then
            entries[id] = cjson.decode(fields[index + 1])
        end
    end

    local free, once_manual, last = {}, {}, nil
    for id = ask.low, ask.high do
        local entry = entries[id]
        if entry and entry.token == ask.token then
            -- The reply to an earlier call was lost.
            return grant(id, entry)
        elseif not entry or is_free(entry) then
            table.insert(entry and entry.manual and once_manual or free, id)
            if entry and entry.name == ask.name and (not last or entry.seen > entries[last].seen) then
                last = id
            end
        end
    end
    free = #free > 0 and free or once_manual
    if #free == 0 then
        local ids = ask.low .. " to " .. ask.high
        return { "refused", "is full (machine IDs " .. ids .. "): stop a host, or widen the range" }
    end

    -- Holders that Redis has forgotten stopped before the pool opened.
    local id = last or free[ask.random % #free + 1]
    return grant(id, entries[id], math.max(opens, entries[id] and entries[id].ends or 0))
end

if ask.release then
    return release()
elseif ask.manual then
    return watch(ask.low)
elseif ask.id then
    return renew(ask.id)
end
return lease()
