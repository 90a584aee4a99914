# The rock, as docs/install.md gives it: from the source, packed, and from a git URL.
use v5.26;
use warnings;
use lib 't/lib';

use Harness;
use Machine;
use Test::More;

for ([ '5.1', 'luajit', 'target' ], [ '5.4', 'lua5.4', 'target/lua' ]) {
    my ($version, $lua, $target) = @$_;
    my $machine = Machine->new(cargo => $target);
    my ($make, $packed, $from_git, $find_conf) = map {s/\b5\.1\b/$version/gr} documented('LuaRocks');

    # LuaRocks has to be told where this Lua is. It gets no server to ask.
    my ($headers) = `pkg-config --cflags-only-I $lua` =~ /-I(\S+)/;
    mkdir "$machine->{home}/.luarocks";
    write_file("$machine->{home}/.luarocks/config-$version.lua", <<~"END");
        rocks_servers = {}
        lua_interpreter = "$lua"
        variables = { LUA_DIR = "$ENV{DEPS}", LUA_BINDIR = "$ENV{DEPS}/bin", LUA_INCDIR = "$headers" }
        END
    my $luarocks = "luarocks --lua-version $version --tree ~/.luarocks";
    my $paths = qq{eval "\$($luarocks path)"};

    subtest "luarocks make, for $lua" => sub {
        $machine->run("cd src\n$make");
        $machine->lua_works($lua, $paths);
    };

    subtest "a packed rock, for $lua" => sub {
        $machine->run("cd src\n$packed $luarocks remove ngx-snowflake");
        $machine->lua_works($lua);
        chomp(my $conf = $machine->run($find_conf));
        is $machine->run("cat $conf"), read_file("$TOP/nginx-conf/snowflake.conf"), 'it has snowflake.conf';
        $machine->nginx_works(<<~"END") if $lua eq 'luajit';
            include $conf;
            init_worker_by_lua_block { require("snowflake").init { machine_id = 0 } }
            header_filter_by_lua_block { require("snowflake.request").header_filter() }
            log_by_lua_block { require("snowflake.request").log() }
            END
        $machine->run("luarocks --lua-version $version --tree /usr/local remove ngx-snowflake");
    };

    subtest "from a git URL, for $lua" => sub {
        like $machine->attempt(qq{$paths; $lua -e 'require "snowflake"'}), qr/'snowflake' not found/,
            'the other rocks are gone';
        $machine->run("cd src; rm -r target lua\n$from_git");
        $machine->lua_works($lua, $paths);
    };
}

done_testing;
