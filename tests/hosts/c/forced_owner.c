/* Every file seems to belong to one stranger, as on a network volume that forces the owner. A second
 * generator, with threads of its own, must be able to open the files of the first. */
#define _GNU_SOURCE
#include <assert.h>
#include <snowflake.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic int forced;

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *found) {
    int result = (int)syscall(SYS_statx, folder, path, flags, mask, found);
    if (result == 0) {
        found->stx_uid = getuid() + 4242;
        forced++;
    }
    return result;
}

int main(void) {
    const char *borrows[] = {"9", "10"}, *metrics;
    for (int index = 0; index < 2; index++) {
        const char *options[] = {"machine_id", "0", "runtime_dir", ".", "state_dir", ".",
                                 "max_borrow_ms", borrows[index], NULL};
        SfGenerator *generator;
        int64_t id;
        assert(sf_new(options, &generator) == SF_OK && sf_next(generator, &id) == SF_OK);
        do {
            usleep(1000);
            assert(sf_metrics(generator, &metrics) == SF_OK && strstr(metrics, "\nsnowflake_mark_failures_total 0\n"));
        } while (!strstr(metrics, "\nsnowflake_mark_age_seconds "));
    }
    assert(forced > 0);
    puts("ok");
    return 0;
}
