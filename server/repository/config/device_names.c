#include "server/repository/config/device_names.h"

#include <stdio.h>
#include <string.h>

bool device_name_read(const char *name, int cpu_count, struct device_name *device,
                      struct device_set *set, struct error *error)
{
    device->is_gpu = strncmp(name, "gpu", 3) == 0;
    for (device->index = 0; device->index < (device->is_gpu ? MAX_DEVICES : cpu_count);
         device->index++) {
        char known[16];
        snprintf(known, sizeof known, "%s:%d", device->is_gpu ? "gpu" : "cpu", device->index);
        if (strcmp(name, known) == 0) {
            *(device->is_gpu ? &set->gpus : &set->cpus) |= UINT64_C(1) << device->index;
            return true;
        }
    }
    if (device->is_gpu)
        return error_fail(error, ERROR_INVALID,
                          "there is no device \"%.40s\"; GPUs are \"gpu:0\", \"gpu:1\" and so on",
                          name);
    return error_fail(error, ERROR_INVALID,
                      "there is no device \"%.40s\"; the server's last CPU is \"cpu:%d\", and its "
                      "cpu_devices setting makes more. The first GPU is \"gpu:0\"",
                      name, cpu_count - 1);
}

bool device_set_add(struct device_set *set, const char *name, int cpu_count, struct error *error)
{
    if (strcmp(name, "cpu") == 0) {
        set->cpus = UINT64_MAX >> (MAX_DEVICES - cpu_count);
        return true;
    }
    bool is_every_gpu = strcmp(name, "gpu") == 0;
    set->has_every_gpu |= is_every_gpu;
    return device_name_read(is_every_gpu ? "gpu:0" : name, cpu_count, &(struct device_name){0}, set,
                            error);
}

bool device_set_read(struct device_set *set, const char *list, int cpu_count, struct error *error)
{
    while (list && *(list += strspn(list, ", "))) {
        char name[48];
        int length = (int)strcspn(list, ", ");
        snprintf(name, sizeof name, "%.*s", length, list);
        if (!device_set_add(set, name, cpu_count, error))
            return error_wrap(error, "--default-devices");
        list += length;
    }
    return set->cpus || set->gpus || device_set_add(set, "cpu", cpu_count, error);
}
