/* Stands in for the kernel's vDSO, for coarse_clock.c. It is mapped as it is, with no relocation, so it finds
 * the function to call at a fixed address. */
typedef int Clock(int, void *);

int __vdso_clock_gettime(int clock, void *time) {
    return (*(Clock **)0x20000000)(clock, time);
}

int __kernel_clock_gettime(int, void *) __attribute__((alias("__vdso_clock_gettime")));

/* The library insists on this one too, and never calls it. */
int __vdso_getcpu(void) {
    return -1;
}
