# Cargo.toml's version is the one that everything else gives.
use v5.26;
use warnings;
use lib 't/lib';

use File::Basename qw(basename);
use Harness;
use Test::More;

sub found { return (read_file("$TOP/$_[0]") =~ $_[1])[0] }

my $version = found 'Cargo.toml', qr/^version = "(.*)"/m;
like $version, qr/^\d+\.\d+\.\d+$/, 'Cargo.toml has a version';

my $lualib = staged_dir() . '/lualib';
local @ENV{qw(LUA_PATH LUA_CPATH)} = ("$lualib/?.lua", "$lualib/?.so");
is `luajit -e 'io.write(require("snowflake")._VERSION)'`, $version, '_VERSION';
is `"$TOP/target/release/snowflake" --version`, "snowflake $version\n", 'the command';
is found($_, qr/^#define SF_VERSION "(.*)"/m), $version, $_ for qw(include/snowflake.h include/cbindgen.toml);
is found('CHANGELOG.md', qr/^## (\d\S*)/m), $version, 'the newest release in the changelog';

my @rockspecs = map { basename $_ } glob qq{"$TOP/*.rockspec"};
like "@rockspecs", qr/^ngx-snowflake-\Q$version\E-\d+\.rockspec$/, 'the name of the one rockspec';
is 'ngx-snowflake-' . found($rockspecs[0], qr/^version = "(.*)"/m) . '.rockspec', $rockspecs[0], 'its version';

done_testing;
