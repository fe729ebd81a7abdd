// An OpenCL loader that makes PoCL's one-core device a GPU, and hides its extension $HIDDEN_EXTENSION.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_TYPE = 0x1000, DEVICE_NAME = 0x102b, DEVICE_EXTENSIONS = 0x1030, TYPE_GPU = 4 };

int clGetDeviceInfo(void *device, unsigned what, size_t size, void *value, size_t *needed)
{
    __typeof__(&clGetDeviceInfo) real = dlsym(RTLD_NEXT, "clGetDeviceInfo");
    char name[1024] = "";
    real(device, DEVICE_NAME, sizeof name, name, NULL);
    int status = real(device, what, size, value, needed);
    if (status || !value || !(strstr(name, "basic") || strstr(name, "cpu-minimal")))
        return status;
    if (what == DEVICE_TYPE)
        *(uint64_t *)value = TYPE_GPU;
    char *hidden = what == DEVICE_EXTENSIONS ? strstr(value, getenv("HIDDEN_EXTENSION")) : NULL;
    if (hidden)
        *hidden = 'x';
    return status;
}
