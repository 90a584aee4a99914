/* A Lua C module that does nothing but make an ID: it reads the clock, writes the digits two at a time and
 * pushes the string. It shares no counter, and so repeats IDs at a reload. */
#include <lua.h>
#include <string.h>
#include <sys/time.h>

static char pairs[100][2];

static int next_id(lua_State *state) {
    static unsigned long long last, sequence;
    struct timeval now;
    char text[20], *start = text + sizeof text;

    gettimeofday(&now, NULL);
    unsigned long long ms = now.tv_sec * 1000ULL + now.tv_usec / 1000 - 1577836800000;
    sequence = ms == last ? (sequence + 1) & 4095 : 0;
    last = ms;
    for (unsigned long long rest = ms << 22 | 1 << 12 | sequence; rest > 0; rest /= 100) {
        start -= 2;
        memcpy(start, pairs[rest % 100], 2);
    }
    start += *start == '0';
    lua_pushlstring(state, start, (size_t)(text + sizeof text - start));
    return 1;
}

int luaopen_minimal(lua_State *state) {
    for (int number = 0; number < 100; number++) {
        pairs[number][0] = (char)('0' + number / 10);
        pairs[number][1] = (char)('0' + number % 10);
    }
    lua_pushcfunction(state, next_id);
    return 1;
}
