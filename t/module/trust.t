# The specs of t/request-trust.t, with the native module in place of Lua's hooks.
$ENV{WIRING} = 'module';
exec $^X, 't/request-trust.t';
