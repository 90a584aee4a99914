// Preloaded into Redis to step its clock by the milliseconds in the file $CLOCK_FILE.
// libfaketime cannot do that: it allocates while Redis's allocator is starting.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    (void)zone;
    char text[32] = "";
    int file = open(getenv("CLOCK_FILE"), O_RDONLY);
    long long offset_ms = read(file, text, sizeof text - 1) > 0 ? atoll(text) : 0;
    close(file);

    struct timespec real;
    clock_gettime(CLOCK_REALTIME, &real);
    long long micros = real.tv_sec * 1000000LL + real.tv_nsec / 1000 + offset_ms * 1000;
    now->tv_sec = micros / 1000000;
    now->tv_usec = micros % 1000000;
    return 0;
}
