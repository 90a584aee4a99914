/* The least that a Lua C module can do to make an ID: read the clock, print the number, push the string. */
#include <lua.h>
#include <stdio.h>
#include <sys/time.h>

static int next_id(lua_State *state) {
    static long long last, sequence;
    struct timeval now;
    char text[24];

    gettimeofday(&now, NULL);
    long long ms = now.tv_sec * 1000LL + now.tv_usec / 1000 - 1577836800000;
    sequence = ms == last ? (sequence + 1) & 4095 : 0;
    last = ms;
    lua_pushlstring(state, text, (size_t)snprintf(text, sizeof text, "%lld", ms << 22 | 1 << 12 | sequence));
    return 1;
}

int luaopen_minimal(lua_State *state) {
    lua_pushcfunction(state, next_id);
    return 1;
}
