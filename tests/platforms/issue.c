/* Makes a generator, and prints an ID for each byte of its input. It exits without freeing the generator.
 *
 *     issue foreground|daemon OPTION VALUE...
 */
#include <inttypes.h>
#include <snowflake.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Waits up to a minute for a lease. */
static SfStatus next(SfGenerator *generator, int64_t *id) {
    SfStatus status = sf_next(generator, id);
    for (int tries = 0; status == SF_NOT_READY && tries < 6000; tries++) {
        usleep(10000);
        status = sf_next(generator, id);
    }
    return status;
}

/* Returns in a child, once the parent has left without running its exit hooks. */
static void become_a_daemon(void) {
    pid_t parent = getpid();
    if (fork() != 0) {
        _exit(0);
    }
    while (getppid() == parent) {
        usleep(1000);
    }
    /* A call this long after the parent's last one notices the fork, and starts the child's threads. */
    usleep(20000);
}

static int fail(SfStatus status) {
    fprintf(stderr, "%s: %s\n", sf_code(status), sf_error());
    return 1;
}

int main(int count, char **arguments) {
    (void)count;
    SfGenerator *generator;
    int64_t id;
    SfStatus status = sf_new((const char *const *)arguments + 2, &generator);
    if (status != SF_OK || (status = next(generator, &id)) != SF_OK) {
        return fail(status);
    }
    if (strcmp(arguments[1], "daemon") == 0) {
        become_a_daemon();
    }
    puts("ready");
    fflush(stdout);

    while (getchar() != EOF) {
        if ((status = next(generator, &id)) != SF_OK) {
            return fail(status);
        }
        printf("%" PRId64 "\n", id);
    }
    return 0;
}
