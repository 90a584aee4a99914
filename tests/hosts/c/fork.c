/* One thread makes and frees generators without a pause, so it is often in the lists of handles and threads.
 * Each child that is forked meanwhile must get an ID. */
#include <assert.h>
#include <pthread.h>
#include <snowflake.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int done;

static void get_an_id(const char *borrow) {
    const char *options[] = {"machine_id", "0", "runtime_dir", ".", "state_dir", "false", "max_borrow_ms", borrow, NULL};
    SfGenerator *generator;
    int64_t id;
    assert(sf_new(options, &generator) == SF_OK && sf_next(generator, &id) == SF_OK);
    sf_free(generator);
}

static void *churn(void *borrow) {
    while (!done) {
        get_an_id(borrow);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    get_an_id("10");
    assert(pthread_create(&threads[0], NULL, churn, "8") == 0 && pthread_create(&threads[1], NULL, churn, "9") == 0);
    for (int count = 0, status; count < 1500; count++) {
        if (fork() == 0) {
            alarm(30);
            get_an_id("10");
            _exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    }
    done = 1;
    assert(pthread_join(threads[0], NULL) == 0 && pthread_join(threads[1], NULL) == 0);
    puts("ok");
    return 0;
}
