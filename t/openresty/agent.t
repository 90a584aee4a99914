# OpenResty's privileged agent runs as root, and shares the workers' counters, mark and lease.
use lib 't/lib';
use Snowflake;

die "these specs need root, or the agent is no other user than the workers\n" if $> != 0;

my $redis_port = Harness::free_port();
$ENV{TEST_NGINX_REDIS_URL} = "redis://127.0.0.1:$redis_port";
my @command = (qw(redis-server --bind 127.0.0.1 --logfile log --port), $redis_port, '--dir', Harness::scratch_dir());
my $redis = fork // die "fork: $!";
exec @command or POSIX::_exit(127) unless $redis;
my $spec = $$;
END { local $?; kill 'KILL', $redis if $$ == $spec }

# `--- agent_options` are fields for snowflake.init. The folders are the default ones, as in the README.
add_block_preprocessor(sub {
    my ($block) = @_;
    $block->set_value(no_init => 1);
    my $options = $block->agent_options;
    my ($in_master, $in_worker) = defined $block->worker_only ? ('', "{ $options }") : ("{ $options }", '()');
    $in_master &&= qq{require("snowflake").init $in_master};
    $block->set_value(http_config => <<~"END");
        lua_shared_dict agent 10m;
        init_by_lua_block {
            assert(require("ngx.process").enable_privileged_agent())
            $in_master
        }
        init_worker_by_lua_block {
            require("snowflake").init $in_worker
            require("agent").start()
        }
        END
    $block->set_value(lua => <<~'END');
        local agent, issuers, snowflake = require "agent", require "issuers", require "snowflake"
        require("spec").wait_for("a machine ID", function()
            local stats = snowflake.stats()
            return stats.ready and (not stats.lease or stats.lease.held)
        end)
        local sockets = issuers.start(4)
        sockets.agent = agent.connect()
        local first = sockets.agent:receive()
        local machine = assert(snowflake.describe(first:match "%d+"), first).machine
        ngx.say("agent's user: ", agent.uid(), ", same machine: ", machine == snowflake.stats().machine_id)
        ngx.say("duplicates: ", issuers.count_duplicates(sockets))
        ngx.say("root's files: ", io.popen("find /dev/shm /var/lib /var/tmp -type f -user root | wc -l"):read())
        END
    $block->set_value(response_body => "agent's user: 0, same machine: true\nduplicates: 0\nroot's files: 0\n");
});

run_tests();

__DATA__

=== TEST 1: with a hand-set machine ID
--- agent_options: machine_id = 0



=== TEST 2: with the options in init_worker_by_lua alone
--- agent_options: machine_id = 0
--- worker_only



=== TEST 3: with a machine ID that Redis watches, which the agent does not win from the workers
--- agent_options: machine_id = 5, redis = { url = "$TEST_NGINX_REDIS_URL", pool = "watched" }



=== TEST 4: with a lease, of which the host takes one
--- agent_options: redis = { url = "$TEST_NGINX_REDIS_URL", pool = "leased", range = { 7, 7 } }
