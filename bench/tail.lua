-- A script for wrk: the 99.9th percentile of latency, in microseconds.
function done(summary, latency) -- luacheck: ignore 111
    assert(summary.errors.status == 0)
    print(("p99.9 %d"):format(latency:percentile(99.9)))
end
