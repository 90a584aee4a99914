// Preloaded to give every name a slow lookup, and two dead addresses before the real one: 127.0.0.1.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stddef.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    (void)name;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    usleep(2500000);
    const char *addresses[] = {"127.0.0.2", "127.0.0.3", "127.0.0.1"};
    for (size_t index = 0; index < 3; index++) {
        int failure = real(addresses[index], service, hints, found);
        if (failure) {
            return failure;
        }
        while (*found) {
            found = &(*found)->ai_next;
        }
    }
    return 0;
}
