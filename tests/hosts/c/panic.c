/* The library counts on random numbers. The first that it asks for, in the thread that makes the state file,
 * fails here. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <snowflake.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic int failures;

ssize_t getrandom(void *bytes, size_t length, unsigned flags) {
    if (length == sizeof(uint64_t) && gettid() != getpid() && failures++ == 0) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_getrandom, bytes, length, flags);
}

int main(void) {
    const char *options[] = {"machine_id", "0", "runtime_dir", ".", "state_dir", ".", NULL};
    SfGenerator *generator;
    int64_t id;
    assert(sf_new(options, &generator) == SF_OK && sf_next(generator, &id) == SF_OK && failures > 0);
    puts("ok");
    return 0;
}
