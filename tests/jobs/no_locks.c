/* Preloaded, this makes every file lock fail, as on a parallel file system mounted without. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>

static int refuse(void) {
    errno = ENOSYS;
    return -1;
}

static int is_lock(int command) {
    return command == F_GETLK || command == F_SETLK || command == F_SETLKW ||
           command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
}

#define WITHOUT_LOCKS(name)                                                  \
    int name(int file, int command, ...) {                                   \
        va_list rest;                                                        \
        va_start(rest, command);                                             \
        void *argument = va_arg(rest, void *);                               \
        va_end(rest);                                                        \
        int (*real)(int, int, ...) = dlsym(RTLD_NEXT, #name);                \
        return is_lock(command) ? refuse() : real(file, command, argument);  \
    }

WITHOUT_LOCKS(fcntl)
WITHOUT_LOCKS(fcntl64)
int flock(int file, int operation) { return refuse(); }
int lockf(int file, int command, off_t length) { return refuse(); }
int lockf64(int file, int command, off64_t length) { return refuse(); }
