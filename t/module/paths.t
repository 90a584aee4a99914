# The specs of t/request-paths.t, with the native module in place of Lua's hooks.
$ENV{WIRING} = 'module';
exec $^X, 't/request-paths.t';
