# Runs the manual's Lua and its Kubernetes example, and holds its tables to the product.
use v5.26;
use warnings;
use lib 't/lib';

use CPAN::Meta::YAML;
use Gateway;
use Harness;
use Test::More;

my $port = free_port();
my $url = "redis://127.0.0.1:$port";

subtest 'the readiness probe passes once Redis grants a lease' => sub {
    my %block = read_file('docs/machine-ids.md') =~ /^```(nginx|yaml)\n(.*?)^```$/msg;
    my $container = CPAN::Meta::YAML->read_string($block{yaml})->[0]{spec}{template}{spec}{containers}[0];
    my $probe = $container->{readinessProbe}{httpGet};

    my $added = join '', map { "${_}_temp_path temp;" } qw(client_body proxy fastcgi scgi uwsgi);
    $added .= 'lua_package_path "${prefix}lualib/?.lua;;"; lua_package_cpath "${prefix}lualib/?.so;;";';
    my $conf = "pid logs/nginx.pid; env SNOWFLAKE_DIR;\n$block{nginx}";
    ok $conf =~ s/listen \K$probe->{port};/127.0.0.1:8080;/, 'the probe has the port of nginx';
    $conf =~ s/^http \{/$& $added access_log off;/m;
    $conf =~ s/\bredis =/runtime_dir = os.getenv "SNOWFLAKE_DIR", $&/;
    my $gateway = Gateway->start($conf, $container->{env}[0]{name} => $url);
    is $gateway->get($probe->{path})->{status}, 503, 'not before';

    start_redis($port);
    ok wait_for('the probe', sub { $gateway->get($probe->{path})->{status} == 200 }), 'but after';
};

my %modules = (luajit => 'release', 'lua5.4' => 'lua/5.4');
for my $page (map { "docs/$_.md" } qw(lua layouts storing machine-ids)) {
    my $blocks = () = read_file($page) =~ /^```lua$/mg;
    for my $lua (sort keys %modules) {
        local @ENV{qw(LUA_PATH LUA_CPATH MACHINE_ID)} = ('lua/?.lua', "target/$modules{$lua}/?.so", 3);
        like scalar qx{$lua t/lib/examples.lua $page @{[scratch_dir()]} $url 2>&1}, qr/^$blocks blocks$/m, "$page on $lua";
    }
}

for my $row (read_file('docs/layouts.md') =~ /^\| (`\w+` \| \d+ \| \d+ .*)/mg) {
    my ($name, $epoch, $time, $machine, $worker, $sequence, $year) = map { tr/`//dr } split / \| /, $row;
    my $highest = (1 << $time + $machine + $worker + $sequence) - 1;
    my $said = qx{target/release/snowflake parse --json --layout $name 0 $highest 2>/dev/null};
    my ($machines, $workers) = map { 2**$_ - 1 } $machine, $worker;
    like $said, qr/"unix_ms":$epoch,.*\n.*"time":"$year-.*"machine":$machines,"worker":$workers,/, "the row of $name";
}

my $operations = read_file('docs/operations.md');
like $operations, qr/^\| `$_` \|/m, "$_ has its cause and cure"
    for grep { $_ ne 'ok' } read_file('src/error.rs') =~ /^    c"(\w+)",$/mg;

for my $page (glob '*.md docs/*.md') {
    my $folder = $page =~ s{[^/]*$}{}r;
    for my $link (grep { !m{://} } read_file($page) =~ /\]\(([^)]+)\)/g) {
        my ($file, $anchor) = split /#/, $link;
        my $target = $file ? "$folder$file" : $page;
        my @anchors = map { lc tr/ /-/r =~ s/[^\w-]//gr } -f $target ? read_file($target) =~ /^#+ (.*)/mg : ();
        ok -e $target && (!$anchor || grep { $_ eq $anchor } @anchors), "$page links to $link";
    }
}

done_testing;
