# Runs each nginx block of the pages below. A block may be a whole nginx.conf, or the inside of an http or
# server block. Only its paths and addresses are changed, and what it leaves out is added.
use v5.26;
use warnings;
use lib 't/lib';

use Gateway;
use Harness;
use Test::More;

sub completed {
    local $_ = shift;
    my $header = shift;
    die 'this block would reach for a Redis that the test has not started' if /redis/;

    $_ = "server {\n$_}\n" unless /^\s*server \{/m;
    $_ = "worker_processes 4;\nevents {}\nhttp {\n$_}\n" unless /^http \{/m;
    s/^\s*(pid|error_log|lua_package_c?path) .*;.*$//mg;
    s/\binclude \K\S*snowflake\.conf/snowflake.conf/g;
    s/\baccess_log \K[^\s;]+/logs\/access.log/g;
    s/\blisten \K[^\s;]+/127.0.0.1:8080/g or s/server \{/$& listen 127.0.0.1:8080;/;
    s/\bproxy_pass \K[^;]+/http:\/\/127.0.0.1:8081/g;

    my $added = join '', map { "${_}_temp_path temp;\n" } qw(client_body proxy fastcgi scgi uwsgi);
    $added .= 'lua_package_path "${prefix}lualib/?.lua;;"; lua_package_cpath "${prefix}lualib/?.so;;";';
    $added .= 'init_worker_by_lua_block { require("snowflake").init { machine_id = 0 } }' unless /machine_id/;
    $added .= 'include snowflake.conf;' unless /include snowflake\.conf/;
    $added .= 'access_log logs/access.log snowflake;' unless /access_log/;
    s/^http \{/$& $added/m;

    # The upstream echoes the header, as many applications do.
    my $variable = '$http_' . lc $header =~ tr/-/_/r;
    s/\}\s*\z/server { listen 127.0.0.1:8081; access_log off; add_header $header $variable;
        return 200 "$variable"; } }/;
    s/\bmachine_id =/runtime_dir = os.getenv "SNOWFLAKE_DIR", state_dir = os.getenv "SNOWFLAKE_DIR", $&/g;
    return "pid logs/nginx.pid; error_log logs/error.log warn; env SNOWFLAKE_DIR;\n$_";
}

sub check_request_ids {
    my ($gateway, $block, $header) = @_;
    my $trusted = $block =~ /\$snowflake_trusted/;
    my $reply = $gateway->get('/', $header => 'from-the-client');
    my $id = $reply->{headers}{ lc $header };
    like $id, $trusted ? qr/^from-the-client$/ : qr/^\d{18,19}$/, 'the client gets one ID';
    is $reply->{content}, $id, 'the upstream saw it';

    my $line = $gateway->logged($id);
    is $line->{id_source}, $trusted ? 'inherited' : 'made', 'it is in the log';
    is $line->{id_sequence}, $id & 4095, 'decoded' if $block =~ /\.log\(\)/ && !$trusted;

    my $locked = $block =~ s{location / \{}{$& satisfy any; deny all;}r;
    is +Gateway->start(completed($locked, $header), MACHINE_ID => 0)->get('/')->{status}, 403,
        'it does not weaken satisfy any';
}

for my $page ('README.md', 'docs/request-ids.md') {
    my @blocks = read_file("$TOP/$page") =~ /^```nginx\n(.*?)^```$/msg;
    ok @blocks, "$page has nginx blocks";

    while (my ($index, $block) = each @blocks) {
        subtest "$page, block " . ($index + 1) => sub {
            my $header = $block =~ /header = "(.*?)"/ ? $1 : 'X-Request-Id';
            my $gateway = Gateway->start(completed($block, $header), MACHINE_ID => 0);
            check_request_ids($gateway, $block, $header) if $block =~ /\.start\(\)/;
            while ($block =~ /location (?:= )?(\/\S*) \{(.*)/g) {
                my ($path, $rest) = ($1, $2);
                my $reply = $gateway->get($path);
                is $reply->{status}, 200, "$path answers";
                like $reply->{content}, qr/\d{18}/, 'with an ID' if $rest =~ /next_id|\.id\(\)/;
            }
            is $gateway->errors, '', 'nothing is logged as an error';
        };
    }
}

done_testing;
