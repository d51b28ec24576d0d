// Overrides the libc and libdrm functions that the runtime uses to access a real GPU.
#undef _FORTIFY_SOURCE  // It would define `open` itself.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "driver.h"

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

// Programs check for this before starting the runtime, since the loader may skip a preload.
EXPORTED const int virtual_gpu_is_loaded = 1;

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static const char *redirect(const char *path, char buffer[PATH_MAX]) {
    const char *real[] = {"/sys/devices/virtual/kfd/kfd/topology", "/sys/class/kfd/kfd/topology"};
    const char *directory = getenv("VIRTUAL_GPU_TOPOLOGY");
    for (size_t i = 0; directory && i < sizeof real / sizeof *real; i++) {
        if (starts_with(path, real[i])) {
            snprintf(buffer, PATH_MAX, "%s%s", directory, path + strlen(real[i]));
            return buffer;
        }
    }
    return path;
}

static int open_file(int dir_fd, const char *path, int flags, mode_t mode) {
    if (!strcmp(path, "/dev/kfd") || starts_with(path, "/dev/dri/")) return open_device();
    if (!strcmp(path, "/dev/dxg")) {  // The GPU device on WSL.
        errno = ENOENT;
        return -1;
    }
    return NEXT(openat)(dir_fd, redirect(path, (char[PATH_MAX]){0}), flags, mode);
}

#define OPEN_WITH_MODE(dir_fd)                                                \
    va_list rest;                                                             \
    va_start(rest, flags);                                                    \
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;     \
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;                         \
    va_end(rest);                                                             \
    return open_file(dir_fd, path, flags, mode)

EXPORTED int open(const char *path, int flags, ...) { OPEN_WITH_MODE(AT_FDCWD); }
EXPORTED int open64(const char *path, int flags, ...) { OPEN_WITH_MODE(AT_FDCWD); }
EXPORTED int openat(int dir_fd, const char *path, int flags, ...) { OPEN_WITH_MODE(dir_fd); }
EXPORTED int openat64(int dir_fd, const char *path, int flags, ...) { OPEN_WITH_MODE(dir_fd); }
EXPORTED int __open_2(const char *path, int flags) { return open_file(AT_FDCWD, path, flags, 0); }
EXPORTED int __open64_2(const char *path, int flags) { return open_file(AT_FDCWD, path, flags, 0); }

EXPORTED FILE *fopen(const char *path, const char *mode) {
    return NEXT(fopen)(redirect(path, (char[PATH_MAX]){0}), mode);
}

EXPORTED FILE *fopen64(const char *path, const char *mode) { return fopen(path, mode); }

EXPORTED DIR *opendir(const char *path) {
    return NEXT(opendir)(redirect(path, (char[PATH_MAX]){0}));
}

EXPORTED int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *arguments = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != KFD_REQUEST_TYPE || !is_device(descriptor))
        return NEXT(ioctl)(descriptor, request, arguments);
    // Match on the number alone, since a request's size differs between runtime versions.
    int error = answer(_IOC_NR(request), arguments);
    if (error) errno = error;
    return error ? -1 : 0;
}
