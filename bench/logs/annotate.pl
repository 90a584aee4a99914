# `snowflake annotate` for the default layout, as far as the benchmark's logs need it.
use v5.26;
use warnings;
use POSIX qw(strftime);

my $epoch_ms = 1_577_836_800_000;
my $latest = ((time + 86_400) * 1000 - $epoch_ms) << 22;
my %times;

# The note, by the quote that follows the ID.
my $member = '","id_decoded":{"time":"%s.%03dZ","node":%d,"sequence":%d}';
my %forms = ('' => ' [%s.%03dZ node=%d sequence=%d]', '"' => $member, '\"' => $member =~ s/"/\\"/gr);

while (<>) {
    s{(\d{17,19})(\\?"|)}{
        my ($id, $quote, $ms) = ($1, $2, ($1 >> 22) + $epoch_ms);
        my $time = $times{int($ms / 1000)} //= strftime '%FT%T', gmtime $ms / 1000;
        $id > $latest ? "$id$quote" : $id . sprintf $forms{$quote}, $time, $ms % 1000, $id >> 12 & 1023, $id & 4095
    }gea;
    print;
}
