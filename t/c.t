# The C client, natively and under valgrind, and the header's own example.
use v5.26;
use warnings;
use lib 't/lib';
use Harness;
use Test::More;

my $dir = scratch_dir();
my $library = "$TOP/target/release";

sub compile {
    my ($source, $program) = @_;
    my $flags = "-Wall -Wextra -Werror -g -pthread -Iinclude -L$library -Wl,-rpath,$library";
    is system("cc $source $flags -lsnowflake -o $dir/$program"), 0, "$program compiles without a warning";
}

compile('t/client.c', 'client');
my $state = "$dir/snowflake-$>-1577836800000-1-41-10-12.state";
like scalar qx{$dir/client $dir $state 2>&1}, qr/^ok\n\z/m, 'threads and forks repeat nothing, and misuse is refused';

# A child inherits the memory of threads that it does not have, so only the parent is checked for leaks.
my $valgrind = "valgrind -q --fair-sched=yes --leak-check=full --log-file=$dir/valgrind.log";
my $output = qx{$valgrind --child-silent-after-fork=yes $dir/client $dir $dir/none};
is $output . read_file("$dir/valgrind.log"), "ok\n", 'it is clean under valgrind';

my ($example) = read_file('include/snowflake.h') =~ /\n \*\n((?: \*(?:     .*)?\n)+)/;
$example =~ s/^ \*//mg;
$example =~ s/NULL\}/"runtime_dir", "$dir", "state_dir", "$dir", NULL}/;
my $includes = join '', map { "#include <$_.h>\n" } qw(inttypes snowflake stdio);
write_file("$dir/example.c", "${includes}int main(void) {\n$example}\n");
compile("$dir/example.c", 'example');
is qx{$dir/example} >> 12 & 1023, 96, "the header's example prints an ID of machine 3";

my $port = free_port();
start_redis($port);
my $redis = qq{"redis.url", "redis://127.0.0.1:$port", "redis.range.lo", "700", "redis.range.hi", "700"};
write_file("$dir/leased.c", read_file("$dir/example.c") =~ s/"machine_id", "3"/$redis/r);
compile("$dir/leased.c", 'leased');
is qx{$dir/leased 2>$dir/log} >> 12 & 1023, 700, 'C can lease a machine ID';
like read_file("$dir/log"), qr/machine ID 700 granted.*\n.*machine ID 700 released/, 'and gives it back at exit';

# The parent leaves as daemon() does, with no exit hooks.
my $daemon = 'if (fork() != 0) { _exit(0); } usleep(20000); sf_next(generator, &id); printf';
write_file("$dir/daemon.c", "#include <unistd.h>\n" . read_file("$dir/leased.c") =~ s/\bprintf/$daemon/r);
compile("$dir/daemon.c", 'daemon');
like scalar qx{$dir/daemon 2>&1}, qr/machine ID 700 released/, 'a forked child that is the last process does too';

done_testing;
