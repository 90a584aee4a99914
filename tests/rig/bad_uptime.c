/* Preloaded into nginx: on each process's first thread, the uptime has more than a second of nanoseconds. It is
 * the same time, which nginx reads rightly, but Rust's standard library panics at it. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = (int)syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_MONOTONIC && gettid() == getpid()) {
        time->tv_sec -= 1;
        time->tv_nsec += 1000000000;
    }
    return outcome;
}
