package Machine;

# A machine to install on. Its commands run in a mount namespace where /usr/local, /var/lib, /var/tmp and
# /dev/shm are empty scratch folders and the checkout cannot be seen. So the default paths are the real ones,
# and the system stays untouched. ~/src is a git repository with a copy of the working tree.

use v5.26;
use warnings;

use Carp qw(croak);
use Exporter qw(import);
use File::Path qw(make_path);
use File::Temp qw(tempdir);
use Gateway;
use Harness;
use Test::More;

our @EXPORT = qw(documented);

# The shell blocks of one section of docs/install.md.
sub documented {
    my ($heading) = @_;
    my ($section) = read_file("$TOP/docs/install.md") =~ /^## \Q$heading\E\n(.*?)(?=^## |\z)/ms;
    return ($section // croak "no section '$heading'") =~ /^```sh\n(.*?)^```$/msg;
}

sub on_host {
    system('sh', '-ec', shift, 'sh', @_) == 0 or croak 'cannot copy the build: run `make all modules`';
}

# With `built`, ~/src has what `make all module-5.4` leaves. With `cargo`, a Cargo target folder of the
# checkout, builds start from a copy of it and so compile no dependency again.
sub new {
    my ($class, %with) = @_;
    my $root = scratch_dir();
    my $self = bless { root => $root, home => "$root/home" }, $class;
    make_path(map {"$root/$_"} qw(bin build deps home/src var/lib var/tmp dev/shm),
        map {"usr/local/$_"} qw(bin include lib share));
    chmod 01777, "$root/var/tmp", "$root/dev/shm";

    on_host 'tar -C "$1" -c --exclude ./target --exclude ./.git . | tar -C "$2" -x --no-same-owner', $TOP,
        "$root/home/src";
    on_host 'cd "$1"; cp -p --parents target/release/libsnowflake.so target/release/snowflake \
        target/lua/5.4/snowflake_native.so "$2"', $TOP, "$root/home/src" if $with{built};
    if ($with{cargo}) {
        $self->{build} = tempdir('install-XXXXXX', DIR => "$TOP/target", CLEANUP => 1);
        on_host 'cp -a "$1/release" "$2"', "$TOP/$with{cargo}", $self->{build};
    }

    my $unshare = 'unshare --mount' . ($> == 0 ? '' : ' --map-root-user');
    $self->program(enter => qq{exec $unshare "$TOP/t/lib/enter.sh" "$root" "$TOP" $> @{[ $) + 0 ]} "\$@"});
    $self->program(nginx => qq{exec enter "$ENV{DEPS}/bin/nginx" "\$@"});
    $self->program(sudo => 'CARGO=false exec "$@"');
    $self->attempt('true');
    croak "these tests need `$unshare` to work, which containers and AppArmor may forbid" if $?;
    $self->run('cd src; git init -q; git add .; git -c user.name=t -c user.email=t@localhost commit -qm copy');
    return $self;
}

sub program {
    my ($self, $name, $line) = @_;
    write_file("$self->{root}/bin/$name", "#!/bin/sh\n$line\n");
    chmod 0755, "$self->{root}/bin/$name";
}

sub environment {
    my ($self) = @_;
    my $steers = qr/^(PREFIX|DESTDIR|OPENRESTY_PREFIX|LUA.*|MAKE.*|MFLAGS|CARGO_TARGET_DIR|GIT_.*|XDG_.*)$/;
    return (
        (map { $_ => $ENV{$_} } grep { !/$steers/ } keys %ENV),
        HOME => $self->{home},
        PATH => "$self->{root}/bin:$self->{home}/.cargo/bin:/usr/local/bin:$ENV{PATH}",
        CARGO_HOME => $ENV{CARGO_HOME} // "$ENV{HOME}/.cargo",
        RUSTUP_HOME => $ENV{RUSTUP_HOME} // "$ENV{HOME}/.rustup",
        CARGO_INSTALL_ROOT => "$self->{home}/.cargo",
        CARGO_BUILD_BUILD_DIR => "$self->{root}/build",
        BUILD_DIR => $self->{build} // '',
        # LuaRocks sets CC, and a change of CC compiles the TLS dependencies again.
        CARGO => $self->{build} ? 'env -u CC cargo' : 'false',
    );
}

# Runs a shell script in the home folder. Returns what it printed, and leaves its status in $?.
sub attempt {
    my ($self, $script) = @_;
    local %ENV = $self->environment;
    open my $out, '-|', qw(enter sh -ec), "exec 2>&1; $script" or croak "enter: $!";
    my $printed = do { local $/; <$out> };
    close $out;
    return $printed;
}

sub run {
    my ($self, $script) = @_;
    my $printed = $self->attempt($script);
    croak "failed:\n$script\n$printed" if $?;
    return $printed;
}

# Runs $code while ~/src is gone too.
sub without_source {
    my ($self, $code) = @_;
    my ($source, $aside) = ("$self->{home}/src", "$self->{root}/aside");
    rename $source, $aside or croak "$source: $!";
    $code->();
    rename $aside, $source or croak "$aside: $!";
}

# The files below some folders, as the machine sees them.
sub files {
    my ($self, $folders) = @_;
    return [ sort split /\n/, $self->run("find $folders ! -type d") ];
}

# Starts four workers, with $lines in the http block.
sub nginx {
    my ($self, $lines) = @_;
    my $temp_paths = join ' ', map {"${_}_temp_path temp;"} qw(client_body proxy fastcgi scgi uwsgi);
    local %ENV = $self->environment;
    return Gateway->start(<<~"END");
        pid logs/nginx.pid; error_log logs/error.log warn; worker_processes 4;
        events {}
        http {
            $temp_paths
            $lines
            access_log logs/access.log snowflake;
            server {
                listen 127.0.0.1:8080 reuseport;
                location / {
                    content_by_lua_block { ngx.print(require("snowflake").next_id(), " ", ngx.worker.pid()) }
                }
            }
        }
        END
}

# Asks until four workers that are not in %$seen have answered. Returns the IDs of the bodies and headers.
sub ask_four_workers {
    my ($self, $gateway, $seen) = @_;
    my ($wanted, @ids) = keys(%$seen) + 4;
    wait_for 'four workers', sub {
        my $reply = $gateway->get('/');
        my ($id, $pid) = $reply->{content} =~ /^(\d{18,19}) (\d+)$/
            or croak $reply->{content}, $gateway->errors;
        push @ids, $id, $reply->{headers}{'x-request-id'};
        $seen->{$pid} = 1;
        return keys %$seen >= $wanted;
    };
    return @ids;
}

sub nginx_works {
    my ($self, $lines) = @_;
    $self->without_source(sub {
        my $gateway = $self->nginx($lines);
        my @ids = $self->ask_four_workers($gateway, {});
        my %nodes = map { ($_ >> 12 & 1023) => 1 } @ids;
        is_deeply [ sort keys %nodes ], [ 0 .. 3 ], 'each worker of nginx makes IDs';
        is $gateway->logged($ids[-1])->{id_node}, $ids[-1] >> 12 & 1023, 'a request is logged with its ID';
        is $gateway->errors, '', 'nothing is logged as an error';
    });
}

# $script prints one ID of $node.
sub makes_an_id {
    my ($self, $script, $node, $name) = @_;
    $self->without_source(sub {
        my $printed = $self->run($script);
        my $recent = $printed =~ /^\d+$/ && abs(($printed >> 22) / 1000 + 1_577_836_800 - time) < 600;
        ok $recent && ($printed >> 12 & 1023) == $node, $name or diag $printed;
    });
}

sub lua_works {
    my ($self, $lua, $setup) = @_;
    my $job = 'local s = require "snowflake"; assert(s.init { machine_id = 2 }); print((assert(s.next_id())))';
    $self->makes_an_id(($setup // '') . "\n$lua -e '$job'", 2 << 5, "$lua makes an ID");
}

sub command_works {
    my ($self, $command) = @_;
    $self->makes_an_id("$command next --node 7", 7, 'the command makes an ID');
}

1;
