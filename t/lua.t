# One behaviour suite and one example, unchanged on every Lua.
use v5.26;
use warnings;
use lib 't/lib';
use Harness;
use Test::More;

my %modules = (luajit => 'release', 'lua5.3' => 'lua/5.3', 'lua5.4' => 'lua/5.4');
# Nothing may depend on the time zone.
$ENV{TZ} = 'NPT-5:45';
$ENV{LUA_PATH} = "$TOP/lua/?.lua";

for my $lua (sort keys %modules) {
    local $ENV{LUA_CPATH} = "$TOP/target/$modules{$lua}/?.so";
    for my $file (glob 't/behaviour/*.lua') {
        my $output = qx{$lua t/lib/suite.lua $file @{[scratch_dir()]} 2>&1};
        ok !$1, "$lua: $2" while $output =~ /^(not )?ok \d+ - (.*)$/mg;
        ok $? == 0 && $output =~ /^1\.\.[1-9]/m, "$lua runs $file to its end" or diag $output;
    }
    is scalar qx{$lua examples/classic.lua 2>&1}, <<~"END", "$lua runs the classic example";
        ID 4096: ms +0, node 7, sequence 4095
        ID 4097: ms +1, node 7, sequence 0
        ID 1000000: ms +244, node 7, sequence 575
        nil\tclock_backwards\tclock moved backwards by 5 ms
        END
}

my $symbols = qx{nm -D target/release/libsnowflake.so};
unlike $symbols, qr/ lua/, 'the plain library needs no Lua symbol';
is_deeply [grep { !/^sf_/ } $symbols =~ / T (\w+)/g], [], 'it exports only names that start with sf_';

done_testing;
