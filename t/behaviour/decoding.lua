-- Reading IDs: forms, layouts and ranges. None of it needs init.
local snowflake = require "snowflake"
local suite = require "suite"

local test, same, refused, raises = suite.test, suite.same, suite.refused, suite.raises

local ID = "931819998413209607"

test("parse and describe give what the ID holds", function()
    same({ snowflake.parse(ID) }, { suite.T, 100, 7 })
    same(snowflake.describe(snowflake.to_int64(ID)), {
        id = ID,
        time = "2027-01-15T08:00:00.000Z",
        unix_ms = suite.T,
        node = 100,
        machine = 3,
        worker = 4,
        sequence = 7,
    })
end)

test("an ID is a string, a 64-bit integer or a float that is exact", function()
    same(snowflake.to_string(snowflake.to_int64 "9223372036854775807"), "9223372036854775807")
    same(snowflake.to_string(2 ^ 53 - 1), "9007199254740991")
    same(snowflake.to_string(0), "0")
    for _, typed in ipairs { " " .. ID .. "\r\n", '"' .. ID .. '"', "'" .. ID .. "'", "0" .. ID } do
        same(snowflake.to_string(typed), ID)
    end
end)

test("junk is returned as invalid_id", function()
    local junk = {
        "",
        " ",
        "-1",
        "+1",
        "12abc",
        "1e5",
        "1.0",
        "1 2",
        "1\0",
        "\255",
        "9223372036854775808",
        ("9"):rep(9999),
    }
    for _, more in ipairs {
        -1,
        1.5,
        0 / 0,
        math.huge,
        2 ^ 53,
        2 ^ 63,
        true,
        {},
        print,
        -snowflake.to_int64 "1",
    } do
        junk[#junk + 1] = more
    end
    for _, name in ipairs { "parse", "describe", "to_string", "to_int64" } do
        refused("invalid_id", "invalid ID", snowflake[name](nil))
        refused("invalid_id", "rounded", snowflake[name](1234567890123456789.0))
        for _, id in ipairs(junk) do
            refused("invalid_id", "invalid ID", snowflake[name](id))
        end
    end
    refused("invalid_id", '"1\\n2"', snowflake.parse "1\n2")
    refused("invalid_id", "9007199254740991", snowflake.parse("9007199254740992", { layout = "js53" }))
end)

test("hex and base32 have a fixed width, and read as people type them", function()
    local hex, base32 = { format = "hex" }, { format = "BASE32" }
    same(snowflake.to_string(255, hex), "00000000000000ff")
    same(snowflake.to_string("0x00000000000000FF", hex), "00000000000000ff")
    same(snowflake.to_string(snowflake.to_int64 "9223372036854775807", base32), "7ZZZZZZZZZZZZ")
    same(snowflake.to_string("oI23-4567-89abc", base32), "0123456789ABC")
    same(snowflake.to_string("Ol23456789ABC", base32), "0123456789ABC")
    local junk = { "0123456789ABU", "8000000000000", "G000000000000", "123456789ABC", "-0123456789ABC" }
    for _, id in ipairs(junk) do
        refused("invalid_id", "base32", snowflake.parse(id, base32))
    end
    for _, id in ipairs { "ff", "8000000000000000", "+0000000000000ff", ID } do
        refused("invalid_id", "hex", snowflake.parse(id, hex))
    end
end)

test("a generator reads and writes its own format", function()
    local generator = suite.injected { format = "base32", layout = "twitter" }
    local id = generator:next_id()
    same({ #id, generator:parse(id) }, { 13, suite.T, 1, 0 })
    same(generator:describe(generator:next_int64()).id, id:sub(1, 12) .. "1")
    same(generator:next_ids(1), { id:sub(1, 12) .. "2" })
    same({ generator:parse(ID, { layout = "default" }) }, { suite.T, 100, 7 })
    same(generator:parse("1888944671579078978", { format = "decimal" }), 1739194479256)
end)

test("a layout table sets the fields, and those that fill the node replace the base's", function()
    local function fields(layout)
        local it = assert(snowflake.describe("4194303", { layout = layout }))
        return { it.datacenter or "none", it.machine, it.worker, it.sequence }
    end
    same(fields {}, { "none", 31, 31, 4095 })
    same(fields { datacenter_bits = 5, machine_bits = 5 }, { 31, 31, 0, 4095 })
    same(fields { datacenter_bits = 2, worker_bits = 8 }, { 3, 0, 255, 4095 })
    same(fields { machine_bits = 15, sequence_bits = 7 }, { "none", 32767, 0, 127 })
    same(fields { machine_bits = 10, sequence_bits = 7 }, { "none", 1023, 31, 127 })
    for _, epoch in ipairs { 1420070400000, "2015-01-01", "2015-01-01T02:00:00+02:00" } do
        same(snowflake.parse("0", { layout = { base = "twitter", epoch = epoch } }), 1420070400000)
    end
end)

test("an impossible layout is refused with the reason", function()
    for reason, layout in pairs {
        ["must be one of default, fleet"] = "twiter",
        ["64 bits"] = { machine_bits = 6 },
        ["32 node bits"] = { time_bits = 30, machine_bits = 31, worker_bits = 1, sequence_bits = 1 },
        ["layout.epoch must be"] = { epoch = "soon" },
        ["looks like seconds"] = { epoch = 1577836800 },
        ["in the future"] = { epoch = "2999-01-01" },
        ["before 1970"] = { epoch = -1 },
        ["layout.tick_ms"] = { tick_ms = 0 },
        ["layout.sequence_bits"] = { sequence_bits = 2.5 },
        ['did you mean "layout.worker_bits"'] = { worker_bit = 1 },
    } do
        raises(reason, snowflake.parse, "1", { layout = layout })
    end
    raises('unknown option "machine_id"', snowflake.describe, "1", { layout = "twitter", machine_id = 1 })
    raises("options must be a table", snowflake.parse, "1", "twitter")
end)

test("id_range includes both ends, takes every form of a time, and is clamped", function()
    local twitter, expected = { layout = "twitter" }, { "1741610183685046272", "1741610183689240575" }
    for _, time in ipairs {
        "2024-01-01T00:00:00.000Z",
        "2023-12-31 19:00:00-05:00",
        " 2024-01-01T00:00Z\n",
        1704067200000,
    } do
        same({ snowflake.id_range(time, time, twitter) }, expected)
    end
    same({ snowflake.id_range(0, "9000-01-01") }, { "0", "9223372036854775807" })
    same(
        { snowflake.id_range(1577836800001, nil, { format = "hex" }) },
        { "0000000000400000", "00000000007fffff" }
    )
    refused("out_of_range", "Unix milliseconds", snowflake.id_range(1704067200, 1704153600))
    refused("out_of_range", "2089-09-06", snowflake.id_range("2100-01-01", "2101-01-01"))
end)

test("in id_range, a date covers its whole day", function()
    same({ snowflake.id_range "2027-01-01" }, { "926625772339200000", "926988160204799999" })
    same({ snowflake.id_range("2027-01-01", "2027-01-31") }, { "926625772339200000", "937859796172799999" })
end)

test("a bad time is returned as invalid_time", function()
    refused("invalid_time", "later than to", snowflake.id_range("2024-01-02", "2024-01-01"))
    refused("invalid_time", "with its offset", snowflake.id_range "2024-01-01T12:00:00")
    refused("invalid_time", "to must be", snowflake.id_range(0, "01/02/2024"))
    refused("invalid_time", "from must be", snowflake.id_range "")
    -- What ngx.req.get_uri_args gives for "", "?from", "?from=1&from=2", "?from=1%00" and "?from=%ff".
    refused("invalid_time", "from must be", snowflake.id_range(nil))
    for _, time in ipairs { true, { "1", "2" }, "1\0", "\255" } do
        refused("invalid_time", "to must be", snowflake.id_range(0, time))
    end
end)

test("a node of more than 16 bits decodes, but makes no IDs", function()
    local layout = { time_bits = 28, machine_bits = 22, sequence_bits = 13, tick_ms = 1000 }
    same(snowflake.describe("34359730176", { layout = layout }).machine, 4194303)
    raises("only for decoding", snowflake.new, { layout = layout, machine_id = 1 })
end)

test("ordinal reads a StatefulSet's pod, and refuses names that hosts may share a number in", function()
    for name, ordinal in pairs { ["gateway-3"] = 3, ["gw-v2-0.gw.prod.svc"] = 0, ["web-07\n"] = 7 } do
        same(snowflake.ordinal(name), ordinal)
    end
    for name, reason in pairs {
        ["gw-7d9f8b6c5-x2kq7"] = "does not end in",
        ["gw-7d9f8b6c5-24567"] = "Deployment",
        ["ip-10-0-1-12"] = "address",
        ["10.0.1.12"] = "address",
        gateway3 = "does not end in",
        [""] = "does not end in",
    } do
        raises(reason, snowflake.ordinal, name)
    end
end)
