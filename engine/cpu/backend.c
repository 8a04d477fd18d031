/* Chooses the instruction set, and for each node a kernel. */
#include "engine/cpu/cpu.h"

#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

static const struct kernel *select_kernel(const struct backend *backend, const struct node *node)
{
    (void)backend;
    (void)node;
    return NULL;
}

/* From the least to the best. */
static const struct backend backends[] = {
    {"generic", select_kernel, blob_alloc, blob_release},
    {"avx2", select_kernel, blob_alloc, blob_release},
    {"avx512", select_kernel, blob_alloc, blob_release},
};

static int usable_count(void)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 2 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
#endif
    return 1;
}

static const struct backend *find(const char *name)
{
    for (int i = 0; name && i < usable_count(); i++)
        if (strcmp(backends[i].name, name) == 0)
            return &backends[i];
    return NULL;
}

const struct backend *cpu_backend(const char *instruction_set)
{
    if (instruction_set)
        return find(instruction_set);
    const struct backend *named = find(getenv("INFERD_ISA"));
    return named ? named : &backends[usable_count() - 1];
}

const char *engine_instruction_set(void)
{
    return cpu_backend(NULL)->name;
}
