/* Runs the `main` of a shared object, so that the libraries which that needs are loaded by dlopen.
 *
 *     loader PROGRAM.so ARGUMENT...
 */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *program = dlopen(arguments[1], RTLD_NOW);
    int (*its_main)(int, char **) = program ? dlsym(program, "main") : NULL;
    if (its_main == NULL) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    int status = its_main(count - 1, arguments + 1);
    /* The library's threads and its exit hook must outlive this. */
    dlclose(program);
    return status;
}
