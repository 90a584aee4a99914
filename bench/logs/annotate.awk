# `snowflake annotate` for the default layout, as far as the benchmark's logs need it.
BEGIN {
    forms[0] = " [%s.%03dZ node=%d sequence=%d]"
    forms[1] = ",\"id_decoded\":{\"time\":\"%s.%03dZ\",\"node\":%d,\"sequence\":%d}"
    forms[2] = ",\\\"id_decoded\\\":{\\\"time\\\":\\\"%s.%03dZ\\\",\\\"node\\\":%d,\\\"sequence\\\":%d}"
}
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
        # An ID is followed by a quote in JSON, and by a backslash and a quote in JSON within a string.
        next_byte = substr(rest, end, 1)
        quote = next_byte == "\"" ? 1 : next_byte == "\\" && substr(rest, end + 1, 1) == "\"" ? 2 : 0
        out = out substr(rest, 1, end - 1 + quote) sprintf(forms[quote], time, ms % 1000, low / 4096, low % 4096)
        rest = substr(rest, end + quote)
    }
    print out rest
}
