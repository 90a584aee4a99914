package Gateway;

# Runs a whole nginx.conf, where Test::Nginx would write its own. The server stops with the object.

use v5.26;
use warnings;

use Carp qw(croak);
use Harness;
use HTTP::Tiny;
use JSON::PP qw(decode_json);
use POSIX qw(_exit WNOHANG);

# Ports 8080 and 8081 on loopback become free ones. The prefix has lualib/, conf/snowflake.conf and logs/,
# and $SNOWFLAKE_DIR is a fresh folder. Dies with the error log if nginx does not start.
sub start {
    my ($class, $conf, %env) = @_;
    my $dir = staged_dir();
    mkdir "$dir/$_" for qw(conf logs);

    my %port = map { $_ => free_port() } 8080, 8081;
    write_file("$dir/conf/nginx.conf", $conf =~ s/127\.0\.0\.1:\K(808[01])\b/$port{$1}/gr);
    write_file("$dir/conf/snowflake.conf", read_file("$TOP/nginx-conf/snowflake.conf"));

    my $master = fork // croak "fork: $!";
    if (!$master) {
        %ENV = (%ENV, SNOWFLAKE_DIR => scratch_dir(), %env);
        open STDERR, '>>', "$dir/logs/error.log";
        exec('nginx', '-p', "$dir/", qw(-c conf/nginx.conf -e logs/error.log -g), 'daemon off;') or _exit(127);
    }
    my $self = bless { dir => $dir, master => $master, port => $port{8080} }, $class;
    wait_for 'nginx to start', sub {
        return -s "$dir/logs/nginx.pid" unless waitpid $master, WNOHANG;
        delete $self->{master};
        croak 'nginx did not start: ', $self->errors;
    };
    return $self;
}

# Each request has its own connection, so any worker may answer. Returns HTTP::Tiny's response.
sub get {
    my ($self, $path, %headers) = @_;
    my $client = HTTP::Tiny->new(proxy => undef, http_proxy => undef, max_redirect => 0, timeout => 30);
    return $client->get("http://127.0.0.1:$self->{port}$path", { headers => \%headers });
}

# The decoded JSON line of a request.
sub logged {
    my ($self, $id) = @_;
    return decode_json wait_for "the log line of $id", sub {
        return (read_file("$self->{dir}/logs/access.log") =~ /^(\{"id":"\Q$id\E".*)\n/m)[0];
    };
}

sub errors {
    my ($self) = @_;
    return read_file("$self->{dir}/logs/error.log");
}

sub DESTROY {
    my ($self) = @_;
    return unless $self->{master};
    local $?;
    kill 'TERM', $self->{master};
    waitpid $self->{master}, 0;
}

1;
