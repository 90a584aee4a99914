# make install, make uninstall and make dist, as docs/install.md gives them.
use v5.26;
use warnings;
use lib 't/lib';

use Harness;
use List::Util qw(uniq);
use Machine;
use Test::More;

my $SYSTEM = '/usr/local/bin /usr/local/include /usr/local/lib /usr/local/share';

# The indented lines that an install prints for the user to copy.
sub advice { return join '', (shift =~ s/.*^Installed snowflake//msr) =~ /^    (.*\n)/mg }

sub c_works {
    my ($machine, $setup) = @_;
    my $example = join '', read_file("$TOP/include/snowflake.h") =~ /^ \*     (.*\n)/mg;
    write_file("$machine->{home}/example.c", join "\n", (map {"#include <$_.h>"} qw(inttypes stdio snowflake)),
        "int main(void) {\n$example}\n");
    $machine->makes_an_id(join("\n", $setup // '', documented('C'), './example'), 3 << 5, 'C makes an ID');
}

subtest 'a system-wide install, an upgrade and an uninstall' => sub {
    my $machine = Machine->new(built => 1, cargo => 'target');
    my $lines = advice $machine->run(join "\n", 'cd src; umask 077', documented('From source'));
    unlike $lines, qr/lua_package/, 'nginx needs no search path';
    like $machine->attempt(qq{cat "$TOP/lua/snowflake.lua"}), qr/^cat: /, 'the checkout is out of reach';
    $machine->command_works('snowflake');
    $machine->nginx_works($lines);
    like $machine->run('stat -c %a /var/lib/snowflake /var/lib/snowflake/*'), qr/^1777\n(600\n)+$/,
        'each user keeps a mark in the default state_dir';
    $machine->lua_works('luajit');
    c_works($machine);

    # The master holds the library too. A file written in place would lose the relocations of both.
    my $gateway = $machine->nginx(qq{$lines init_by_lua_block { require "snowflake" }});
    my @ids = $machine->ask_four_workers($gateway, \my %workers);
    for (1 .. 2) {
        $machine->run('cd src; sudo make install');
        push @ids, $machine->ask_four_workers($gateway, \my %running);
        is_deeply [ grep { !$workers{$_} } keys %running ], [], 'the workers outlive an install';
        kill 'HUP', $gateway->{master};
        push @ids, $machine->ask_four_workers($gateway, \%workers);
        wait_for 'the old workers to exit', sub { !kill 0, keys %running };
    }
    is scalar(uniq @ids), scalar(@ids), 'no ID repeats across the reloads';
    is $gateway->errors, '', 'nothing crashed';

    $machine->run(q{sed -i 's/SF_ABI_VERSION = /&99/' /usr/local/share/lua/5.1/snowflake/cdef.lua});
    kill 'HUP', $gateway->{master};
    wait_for 'the reload to be refused', sub { $gateway->errors =~ /has ABI version/ };
    $machine->ask_four_workers($gateway, \my %left);
    is_deeply [ grep { !$workers{$_} } keys %left ], [], 'Lua files of another ABI leave the workers running';
    undef $gateway;

    my $marks = $machine->files('/var/lib');
    $machine->run(join "\n", 'cd src', documented('Upgrading and removing'));
    is_deeply $machine->files($SYSTEM), [], 'uninstall removes every file';
    is_deeply $machine->files('/var/lib'), $marks, 'but the marks';
};

subtest 'Lua 5.4' => sub {
    my $machine = Machine->new(built => 1);
    my ($private, $shared) = documented('Lua 5.3 and 5.4');
    $machine->lua_works('lua5.4', advice $machine->run("cd src\n$private"));
    ok -f "$machine->{home}/.local/$_", $_ for qw(share/lua/5.4/snowflake.lua lib/lua/5.4/snowflake_native.so);
    c_works($machine, 'export PKG_CONFIG_PATH=~/.local/lib/pkgconfig');
    is_deeply $machine->files($SYSTEM), [], 'a PREFIX keeps the install out of the system';
    is $machine->run('ls /var/lib | grep snowflake || true'), '', 'with no default state_dir';

    # The copy is built already, and has no cargo.
    $machine->run("cd src\n" . $shared =~ s/^make .*//r);
    $machine->lua_works('lua5.4');
    my $lines = advice $machine->run('cd src; make install; make uninstall LUA_VERSION=5.4');
    is_deeply [ grep {m{/5\.4/}} $machine->files($SYSTEM)->@* ], [], 'uninstall removes one Lua';
    $machine->nginx_works($lines);
};

my $machine = Machine->new(built => 1);

# Each is installed, used from nginx and removed.
for (
    [ q{PREFIX='~/my prefix/'}, 'my prefix/share/lua/5.1' ],
    [ 'PREFIX=../p LUA_LIB_DIR=../lua OPENRESTY_PREFIX=../unused', 'lua' ],
    # OpenResty has these paths built in.
    [ 'PREFIX=$HOME/p OPENRESTY_PREFIX=$HOME/openresty', 'openresty/site/lualib', 'built in' ],
) {
    my ($variables, $folder, $built_in) = @$_;
    subtest $variables => sub {
        my $lines = advice $machine->run("cd src; make install $variables");
        $folder = "$machine->{home}/$folder";
        ok -f "$folder/snowflake.lua", 'the Lua files are where they were asked for';
        $lines .= qq{lua_package_path "$folder/?.lua;;"; lua_package_cpath "$folder/?.so;;";} if $built_in;
        $machine->nginx_works($lines);
        $machine->run("cd src; make uninstall $variables");
        is_deeply $machine->files("$SYSTEM ~ ! -path '*/home/src/*'"), [], 'uninstall removes every file';
    };
}

subtest 'DESTDIR' => sub {
    my $variables = 'DESTDIR=$HOME/stage PREFIX=/usr/local';
    my $lines = advice $machine->run("cd src; make install $variables");
    is_deeply $machine->files($SYSTEM), [], 'the system is untouched';
    is $machine->run('grep -rlI "$HOME" stage || true'), '', 'no file names the stage';
    is $machine->run('stat -c %a stage/var/lib/snowflake'), "1777\n", 'the state_dir is staged too';
    $machine->run("cp -R stage/usr/local /usr; cd src; make uninstall $variables");
    is_deeply $machine->files('stage'), [], 'uninstall empties the stage';
    $machine->nginx_works($lines);
    $machine->run('cd src; make uninstall');
};

subtest 'a tarball' => sub {
    my ($pack, $unpack) = documented('Without cargo');
    my $image = Machine->new;
    $image->run('rm -rf src/*');
    $image->program($_ => 'exit 127') for qw(cargo make cc);
    $machine->run("cd src; export LUA_VERSION=5.4\n$pack cp target/dist/* $image->{home}");
    my $lines = advice $image->run($unpack);
    $image->command_works('snowflake');
    $image->nginx_works($lines);
    $image->run('LUA_VERSION=5.4 snowflake-*/tools/install.sh');
    $image->lua_works('lua5.4');
    $image->run('LUA_VERSION=5.4 snowflake-*/tools/install.sh uninstall');
    $image->run('snowflake-*/tools/install.sh uninstall');
    is_deeply $image->files($SYSTEM), [], 'its script uninstalls';
};

subtest 'a refusal names the cause and installs nothing' => sub {
    for (
        [ 'make install LUA_VERSION=5.2', qr/LUA_VERSION is '5.2'/ ],
        [ q{make install PREFIX='../a;b'}, qr/PREFIX cannot hold/ ],
        [ 'make install LUA_LIB_DIR=/dev/null/lua', qr{cannot write /dev/null/lua/.*nothing was installed} ],
        [ 'tools/install.sh PREFIX=/opt', qr/settings go in the environment/ ],
        [ 'LUA_VERSION=5.3 tools/install.sh', qr/snowflake_native.so is missing/ ],
        [ 'touch src/lib.rs; sudo make install', qr/Run 'make all' first/ ],
    ) {
        my ($command, $message) = @$_;
        like $machine->attempt("cd src; $command"), $message, $command;
        isnt $?, 0, 'it fails';
        is_deeply $machine->files($SYSTEM), [], 'and leaves no file';
    }
};

done_testing;
