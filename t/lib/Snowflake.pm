package Snowflake;

# Test::Nginx with our defaults: four unprivileged workers on a free loopback port, and fresh state for
# each block. A spec is `use lib 't/lib'; use Snowflake; run_tests();` and its blocks. Added sections:
#
#   --- lua       the content handler of /t, which is the default request
#   --- options   fields for snowflake.init, in place of `machine_id = 0`
#   --- no_init   leaves init_worker_by_lua to the block
#
# A block has its folders in $TEST_NGINX_RUNTIME_DIR and $TEST_NGINX_STATE_DIR, its port in
# $TEST_NGINX_CLIENT_PORT, the checkout in $TEST_NGINX_TOP and Lua helpers in `require "spec"`. It fails on
# any logged error, unless it has an error_log, grep_error_log or no_error_log section. Its nginx has an empty
# /dev/shm, /var/lib and /var/tmp of its own.

use Harness;

my $stage;

# Test::Nginx reads these as it loads.
BEGIN {
    umask 022;
    $stage = staged_dir();
    $ENV{TEST_NGINX_BINARY} = "$TOP/t/lib/nginx.sh";
    $ENV{TEST_NGINX_TOP} = $TOP;
    $ENV{TEST_NGINX_LUALIB} = "$stage/lualib";
    $ENV{TEST_NGINX_SERVROOT} = "$stage/servroot";
    $ENV{TEST_NGINX_CLIENT_PORT} = free_port();
    $ENV{TEST_NGINX_SERVER_PORT} = "127.0.0.1:$ENV{TEST_NGINX_CLIENT_PORT}";
    $ENV{TEST_NGINX_STREAM_PORT} = free_port();
    $ENV{TEST_NGINX_REUSE_PORT} = 1;
    $ENV{TEST_NGINX_WORKER_USER} = 'nobody ' . getgrgid((getpwnam 'nobody')[3]) if $> == 0;
}

use Test::Nginx::Socket::Lua -Base;

master_on();
workers(4);
worker_connections(1024);
log_level('notice');
timeout(60);
no_long_string();
no_shuffle();
plan('no_plan');

add_block_preprocessor(sub {
    my ($block) = @_;
    $ENV{"TEST_NGINX_${_}_DIR"} = scratch_dir() for qw(RUNTIME STATE);

    my $http = <<~'END';
        lua_package_path "$TEST_NGINX_LUALIB/?.lua;;";
        lua_package_cpath "$TEST_NGINX_LUALIB/?.so;;";
        END
    my $options = $block->options // 'machine_id = 0';
    $http .= <<~"END" unless defined $block->no_init;
        init_worker_by_lua_block {
            require("snowflake").init {
                runtime_dir = "\$TEST_NGINX_RUNTIME_DIR", state_dir = "\$TEST_NGINX_STATE_DIR", $options
            }
        }
        END
    $block->set_value(http_config => $http . ($block->http_config // ''));

    # The helpers in spec.lua and issuers.lua ask for these.
    my $config = ($block->config // '') . <<~'END';
        location = /spec/pid { return 200 "$pid\n"; }
        location = /issue {
            lua_http10_buffering off;
            content_by_lua_block { require("issuers").serve() }
        }
        END
    $config .= "location = /t { content_by_lua_block {\n" . $block->lua . "\n} }\n" if defined $block->lua;
    $block->set_value(config => $config);

    $block->set_value(request => 'GET /t')
        unless grep { defined $block->$_ } qw(request raw_request pipelined_requests);
    $block->set_value(no_error_log => "[error]\n[crit]\n[alert]\n[emerg]\n")
        unless grep { defined $block->$_ } qw(error_log grep_error_log no_error_log must_die);
});

1;
