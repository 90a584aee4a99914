/* The fast path reads the coarse clock straight from the vDSO, where libfaketime cannot reach it. So this
 * program gives the library a vDSO of its own, and both clocks then stand still until it steps them. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <snowflake.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Atomic long seconds = 1800000000;
static _Thread_local int precise_reads;
static void *vdso;

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE) {
        return (int)syscall(SYS_clock_gettime, clock, time);
    }
    precise_reads += clock == CLOCK_REALTIME;
    *time = (struct timespec){.tv_sec = seconds};
    return 0;
}

unsigned long getauxval(unsigned long kind) {
    unsigned long (*real)(unsigned long) = dlsym(RTLD_NEXT, "getauxval");
    return kind == AT_SYSINFO_EHDR && vdso ? (unsigned long)vdso : real(kind);
}

static long seconds_of_next(SfGenerator *generator) {
    int64_t id;
    SfParts parts;
    assert(sf_next(generator, &id) == SF_OK && sf_parse_int(NULL, id, &parts) == SF_OK);
    return parts.unix_ms / 1000;
}

int main(void) {
    void **hook = mmap((void *)0x20000000, 1, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    vdso = mmap(NULL, 1 << 20, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("vdso.so", O_RDONLY), 0);
    assert(hook != MAP_FAILED && vdso != MAP_FAILED);
    *hook = clock_gettime;

    const char *options[] = {"machine_id", "0", "runtime_dir", ".", "state_dir", ".", NULL};
    SfGenerator *generator;
    int64_t id;
    assert(sf_new(options, &generator) == SF_OK);
    assert(seconds_of_next(generator) == seconds && seconds_of_next(generator) == seconds);

    /* While the coarse clock stands, nothing but the fast path runs, however long that takes. */
    precise_reads = 0;
    for (int count = 0; count < 100; count++) {
        usleep(500);
        assert(seconds_of_next(generator) == seconds);
    }
    assert(precise_reads == 0);

    seconds += 60;
    assert(seconds_of_next(generator) == seconds);
    seconds -= 3600;
    assert(sf_next(generator, &id) == SF_CLOCK_BACKWARDS);
    puts("ok");
    return 0;
}
