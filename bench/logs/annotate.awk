# `snowflake annotate` for the default layout, as far as the benchmark's logs need it.
{
    rest = $0
    out = ""
    while (match(rest, /[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]+/)) {
        end = RSTART + RLENGTH
        # awk's numbers hold 53 bits, so this is long division by 2^22, in two steps.
        high = substr(rest, RSTART, RLENGTH - 9)
        low = high % 4194304 * 1e9 + substr(rest, end - 9, 9)
        ms = int(high / 4194304) * 1e9 + int(low / 4194304)
        low %= 4194304
        if (int(ms / 1000) != second) {
            second = int(ms / 1000)
            time = strftime("%Y-%m-%dT%H:%M:%S", second + 1577836800)
        }
        quoted = substr(rest, end, 1) == "\""
        form = quoted ? ",\"id_decoded\":{\"time\":\"%s.%03dZ\",\"node\":%d,\"sequence\":%d}" : " [%s.%03dZ node=%d sequence=%d]"
        out = out substr(rest, 1, end - 1 + quoted) sprintf(form, time, ms % 1000, low / 4096, low % 4096)
        rest = substr(rest, end + quoted)
    }
    print out rest
}
