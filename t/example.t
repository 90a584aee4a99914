# nginx-conf/nginx.conf, and the script that shows it off.
use v5.26;
use warnings;
use lib 't/lib';

use Gateway;
use Harness;
use JSON::PP qw(decode_json);
use List::Util qw(uniq);
use Test::More;

my $conf = read_file("$TOP/nginx-conf/nginx.conf");
my $gateway = Gateway->start($conf, MACHINE_ID => 0);

subtest 'each worker gives a request one ID, whose node is the worker' => sub {
    my %node_of;
    wait_for 'all four workers', sub {
        my $reply = $gateway->get('/', 'X-Request-Id' => 'forged');
        my $id = $reply->{headers}{'x-request-id'};
        my $line = $gateway->logged($id);
        return if exists $node_of{ $line->{pid} };
        $node_of{ $line->{pid} } = $line->{id_node};

        is $reply->{content}, "upstream saw $id\n";
        my $parts = decode_json $gateway->get("/decode?id=$id")->{content};
        is_deeply [@$line{qw(id_source id_time id_node id_sequence)}], ['made', @$parts{qw(time node sequence)}];
        is_deeply [@$parts{qw(id node sequence)}], [$id, $id >> 12 & 1023, $id & 4095];
        return keys %node_of == 4;
    };
    is_deeply [sort values %node_of], [0 .. 3];
};

subtest 'the log line has its fields, and keeps what the client wrote as text' => sub {
    my $agent = '"},{"id":"forged \ $pid';
    my $line = $gateway->logged($gateway->get('/', 'User-Agent' => $agent)->{headers}{'x-request-id'});
    is $line->{user_agent}, $agent;
    like $line->{$_}, qr/^\d+(\.\d{3})?$/, $_ for qw(msec request_time pid connection status bytes_sent);
    like $line->{$_}, qr/^\d{4}-\d\d-\d\dT/, $_ for qw(time id_time);
    ok $line->{host}, 'host';
};

subtest '/id serves one ID or many' => sub {
    like $gateway->get('/id')->{content}, qr/^\d{18,19}\n\z/;
    is scalar(uniq split /\n/, $gateway->get('/id?n=10000')->{content}), 10000;
    is $gateway->get("/id?n=$_")->{status}, 400, "n=$_" for '', qw(0 -1 1.5 abc nan 0x10 10001), 9 x 400;
};

subtest '/decode explains junk' => sub {
    for my $query ('', '?id=', '?id=-1', '?id=12abc', '?id=9223372036854775808', '?id=%00%22') {
        my $reply = $gateway->get("/decode$query");
        is $reply->{status}, 400, $query;
        ok decode_json($reply->{content})->{error};
    }
};

is $gateway->get('/ready')->{content}, "ready\n", '/ready';
like $gateway->get('/metrics')->{content}, qr/^snowflake_request_fallbacks\w*(\{.*\})? 0$/m, '/metrics';
is $gateway->errors, '', 'nothing is logged as an error';

my $locked = $conf =~ s{location / \{}{$& satisfy any; deny all;}r;
is +Gateway->start($locked, MACHINE_ID => 0)->get('/')->{status}, 403, 'the hook does not weaken satisfy any';

{
    delete local $ENV{MACHINE_ID};
    ok !eval { Gateway->start($conf) }, 'it does not start without a machine ID';
    like $@, qr/machine_id.*\benv\b/s, 'and says what to set';
}

subtest 'the demo shows an ID from each worker, and its log line' => sub {
    my $output = qx{"$TOP/tools/demo.sh"};
    is $?, 0;
    for my $worker (0 .. 3) {
        my ($id) = $output =~ /^  worker $worker: X-Request-Id: (\d+), upstream saw \1$/m;
        like $output, qr/^\{"id":"$id",.*"id_node":"$worker"/m;
    }
};

subtest 'demo.sh run serves until it is stopped' => sub {
    local $ENV{PORT} = free_port();
    my $pid = open my $output, '-|', "$TOP/tools/demo.sh", 'run' or die $!;
    like scalar <$output>, qr/is up/;
    like qx{curl -s --noproxy '*' http://127.0.0.1:$ENV{PORT}/}, qr/^upstream saw \d+$/;
    kill 'TERM', $pid;
    close $output;
    ok !IO::Socket::INET->new("127.0.0.1:$ENV{PORT}"), 'the port is closed';
};

done_testing;
