package Harness;

# What any test of a server needs: folders, ports, files and waiting.

use v5.26;
use warnings;

use Carp qw(croak);
use Cwd qw(abs_path);
use Exporter qw(import);
use File::Basename qw(basename dirname);
use File::Glob qw(bsd_glob);
use File::Temp qw(tempdir);
use IO::Socket::INET;
use POSIX ();
use Time::HiRes qw(sleep time);

our @EXPORT = qw($TOP free_port read_file scratch_dir staged_dir start_redis wait_for write_file);

our $TOP = abs_path(dirname(__FILE__) . '/../..');

# A new folder that the workers can write, removed at exit.
sub scratch_dir {
    my $dir = tempdir('snowflake-XXXXXX', TMPDIR => 1, CLEANUP => 1);
    chmod 0755, $dir;
    chown((getpwnam 'nobody')[2, 3], $dir) if $> == 0;
    return $dir;
}

# A scratch folder whose lualib/ has the library and the Lua helpers of t/lib.
sub staged_dir {
    my $dir = scratch_dir();
    system("$TOP/tools/stage.sh", $dir) == 0 or croak 'cannot stage the library: run make first';
    write_file("$dir/lualib/" . basename($_), read_file($_)) for bsd_glob("$TOP/t/lib/*.lua");
    return $dir;
}

sub free_port {
    return IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1)->sockport;
}

my @servers;

END {
    local $?;
    kill 'KILL', @servers;
    waitpid $_, 0 for @servers;
}

# Starts a Redis on loopback, which lasts until the test ends.
sub start_redis {
    my ($port) = @_;
    my @command = (qw(redis-server --bind 127.0.0.1 --logfile log --port), $port, '--dir', scratch_dir());
    push @servers, fork // croak "fork: $!";
    exec @command or POSIX::_exit(127) unless $servers[-1];
    wait_for('Redis', sub { IO::Socket::INET->new("127.0.0.1:$port") });
}

sub read_file {
    my ($path) = @_;
    open my $in, '<', $path or croak "$path: $!";
    local $/;
    return scalar <$in>;
}

sub write_file {
    my ($path, $text) = @_;
    open my $out, '>', $path or croak "$path: $!";
    print $out $text;
    close $out or croak "$path: $!";
    chmod 0644, $path;
}

# Returns the first true result of $condition.
sub wait_for {
    my ($what, $condition) = @_;
    for (my $deadline = time + 30; time < $deadline; sleep 0.01) {
        my $result = $condition->();
        return $result if $result;
    }
    croak "gave up waiting for $what";
}

1;
