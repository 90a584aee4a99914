# `snowflake annotate` for the default layout, as far as the benchmark's logs need it.
use v5.26;
use warnings;
use POSIX qw(strftime);

my ($latest, %times) = (time + 86_400 - 1_577_836_800) * 1000 << 22;

while (<>) {
    s{(\d{17,19})("?)}{
        my ($id, $quote, $ms) = ($1, $2, ($1 >> 22) + 1_577_836_800_000);
        my $time = $times{int($ms / 1000)} //= strftime '%FT%T', gmtime $ms / 1000;
        $id > $latest ? "$id$quote" : sprintf
            $quote ? '%s","id_decoded":{"time":"%s.%03dZ","node":%d,"sequence":%d}' : '%s [%s.%03dZ node=%d sequence=%d]',
            $id, $time, $ms % 1000, $id >> 12 & 1023, $id & 4095
    }gea;
    print;
}
