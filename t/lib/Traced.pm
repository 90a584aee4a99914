package Traced;

# Specs that follow one request's ID through a gateway wired in each way that the manual describes. Sections:
#
#   --- gateway   what goes in each gateway's server block; `proxy_pass http://app;` reaches the upstream
#   --- wirings   some of the names below, in place of all three
#
# The block's --- lua then calls `require "trace"`.

use Harness;
use Snowflake -Base;

my $filter_and_log = <<'END';
    header_filter_by_lua_block { require("snowflake.request").header_filter() }
    log_by_lua_block { require("snowflake.request").log() }
END

my %hooks = (
    access => <<"END",
        access_by_lua_block { require("snowflake.request").start() return ngx.exit(ngx.DECLINED) }
        $filter_and_log
END
    early => <<"END",
        server_rewrite_by_lua_block { require("snowflake.request").start() }
        $filter_and_log
END
    add_header => <<'END',
        server_rewrite_by_lua_block { require("snowflake.request").start() }
        proxy_hide_header X-Request-Id;
        add_header X-Request-Id $snowflake_id always;
        log_by_lua_block { require("snowflake.request").log() }
END
);

my %port = map { $_ => free_port() } 'app', keys %hooks;

add_block_preprocessor(sub {
    my ($block) = @_;
    my @wirings = split ' ', $block->wirings // 'access early add_header';
    my $gateway = $block->gateway // 'location / { proxy_pass http://app; }';
    my $ports = join ' ', map { "$_=$port{$_}" } @wirings;

    my $http = <<"END";
        include \$TEST_NGINX_TOP/nginx-conf/snowflake.conf;
        geo \$trace_ports { default "$ports"; }
        geo \$trace_log { default "\$TEST_NGINX_SERVER_ROOT/logs/trace.log"; }
        lua_shared_dict upstream_saw 1m;
        upstream app { server 127.0.0.1:$port{app}; }
        server {
            listen 127.0.0.1:$port{app};
            location / { content_by_lua_block { require("trace").upstream() } }
        }
END
    $http .= <<"END" for @wirings;
        server {
            listen 127.0.0.1:$port{$_};
            access_log logs/trace.log snowflake;
            $hooks{$_}
            $gateway
        }
END
    $block->set_value(http_config => ($block->http_config // '') . $http);
});

1;
