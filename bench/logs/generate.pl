# Writes the access log of eight workers that serve 20,000 requests a second. Usage: generate.pl JSON|combined LINES
use v5.26;
use warnings;
use POSIX qw(strftime);

my ($format, $lines) = @ARGV;
my @agents = (
    'Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/133.0.0.0',
    'Mozilla/5.0 (X11; Linux x86_64; rv:135.0) Gecko/20100101 Firefox/135.0',
    'okhttp/4.12.0',
);
my (%iso, %local, @sequences);
srand 1;

for my $line (0 .. $lines - 1) {
    # Lines are in the order in which requests end, so the IDs are not quite sorted.
    my $ended = 1_740_830_400_000 + int($line / 20);
    my ($lasted, $node) = (int rand 200, int rand 8);
    my $made = $ended - $lasted;
    my $sequence = $sequences[$node]++ % 4096;
    my $id = ($made - 1_577_836_800_000) << 22 | $node << 12 | $sequence;
    my ($second, $made_second) = (int($ended / 1000), int($made / 1000));
    my $address = join '.', 10, map { int rand 256 } 1 .. 3;
    my $request = 'GET /api/orders/' . int(rand 1e6) . ' HTTP/1.1';
    my ($bytes, $agent) = (int rand 50_000, $agents[rand @agents]);

    if ($format eq 'combined') {
        my $time = $local{$second} //= strftime '%d/%b/%Y:%H:%M:%S +0000', gmtime $second;
        print qq{$address - - [$time] "$request" 200 $bytes "-" "$agent" $id\n};
        next;
    }
    $iso{$_} //= strftime '%FT%T', gmtime $_ for $second, $made_second;
    printf '{"id":"%d","id_source":"made","id_time":"%s.%03dZ","id_node":"%d","id_sequence":"%d",'
        . '"time":"%s+00:00","msec":"%.3f","request_time":"%.3f","host":"gateway-0","pid":"%d",'
        . '"connection":"%d","remote_addr":"%s","request":"%s","status":"200","bytes_sent":"%d",'
        . '"referer":"","user_agent":"%s"}' . "\n",
        $id, $iso{$made_second}, $made % 1000, $node, $sequence, $iso{$second}, $ended / 1000, $lasted / 1000,
        4100 + $node, $line / 4, $address, $request, $bytes, $agent;
}
