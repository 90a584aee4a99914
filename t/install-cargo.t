# cargo install, as docs/install.md gives it.
use v5.26;
use warnings;
use lib 't/lib';

use Machine;
use Test::More;

my $machine = Machine->new(cargo => 'target');
my %ways;
@ways{ 'a git URL', 'the packaged crate' } = documented('The command alone');

for my $way (sort keys %ways) {
    subtest "from $way" => sub {
        $machine->run("rm -f .cargo/bin/snowflake; cd src\n$ways{$way}");
        $machine->command_works('~/.cargo/bin/snowflake');
    };
}

done_testing;
