/* Chooses the instruction set, and for each node a kernel. */
#include "engine/cpu/cpu.h"

#include "engine/cpu/kernels.h"
#include "engine/engine.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

/* The first that accepts a node runs it. */
static const struct kernel *const kernels[] = {
    &cpu_depthwise,   &cpu_winograd,       &cpu_direct,
    &cpu_wide_direct, &cpu_paired_conv,    &cpu_conv,
    &cpu_pool,        &cpu_strips,         &cpu_paired_matmul,
    &cpu_matmul,      &cpu_batched_matmul, &cpu_matmul_f64,
    &cpu_unary,       &cpu_binary,         &cpu_chain,
    &cpu_reduce,      &cpu_cumsum,         &cpu_extreme,
    &cpu_softmax,     &cpu_layer_norm,     &cpu_attention,
    &cpu_recurrent,   &cpu_transpose,      &cpu_concat,
    &cpu_resize,      &cpu_int8,           &cpu_int8_depthwise,
    &cpu_int8_add,    &cpu_int8_pool,      &cpu_quantize,
    &cpu_dynamic,     &cpu_low_bit,        &cpu_bf16,
    &cpu_forest,      &cpu_copy,           &cpu_gather,
    &cpu_sample,      &cpu_mixed,          &cpu_shared_reference,
};

static bool needs_wide_vectors(const struct kernel *kernel)
{
    return kernel == &cpu_wide_direct || kernel == &cpu_paired_conv || kernel == &cpu_paired_matmul;
}

static const struct kernel *select_kernel(const struct backend *backend, const struct node *node)
{
    for (int i = 0; i < COUNT_OF(kernels); i++)
        if ((!needs_wide_vectors(kernels[i]) || cpu_has_wide_vectors(backend)) &&
            kernels[i]->accepts(node))
            return kernels[i];
    return NULL;
}

/* From the least to the best. */
static const struct cpu_backend {
    struct backend backend;
    const struct routines *routines;
} backends[] = {
    {{"generic", select_kernel, host_allocate, host_release}, &routines_generic},
#if defined(__x86_64__)
    {{"avx2", select_kernel, host_allocate, host_release}, &routines_avx2},
    {{"avx512", select_kernel, host_allocate, host_release}, &routines_avx512},
#endif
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
        if (strcmp(backends[i].backend.name, name) == 0)
            return &backends[i].backend;
    return NULL;
}

const struct backend *cpu_backend(const char *instruction_set)
{
    if (instruction_set)
        return find(instruction_set);
    const struct backend *named = find(getenv("INFERD_ISA"));
    return named ? named : &backends[usable_count() - 1].backend;
}

bool cpu_has_spare_adders(void)
{
#if defined(__x86_64__)
    enum { ZEN_5 = 0x1a };
    unsigned model = 0, unused;
    __get_cpuid(1, &model, &unused, &unused, &unused);
    return __builtin_cpu_is("amd") && (model >> 8 & 0xf) + (model >> 20 & 0xff) >= ZEN_5 &&
           routines_of(cpu_backend(NULL)) == &routines_avx512;
#else
    return false;
#endif
}

const char *engine_instruction_set(void)
{
    return cpu_backend(NULL)->name;
}

const struct routines *routines_of(const struct backend *backend)
{
    return ((const struct cpu_backend *)backend)->routines;
}

bool cpu_has_wide_vectors(const struct backend *backend)
{
    return routines_of(backend)->lanes >= 16;
}

bool prepare_routines(struct preparation *preparation)
{
    preparation->state = routines_of(preparation->backend);
    return true;
}

float *pack_floats(struct preparation *preparation, int input, const char *layout, int64_t variant,
                   int64_t count, bool *is_new)
{
    const struct shape *shape = &preparation->node->inputs[input]->tensor.shape;
    const char *name = arena_printf(preparation->arena, "%s %" PRId64 " %s %s", layout, variant,
                                    shape_string(shape), preparation->backend->name);
    preparation->packed_inputs |= INPUT(input);
    return preparation_pack(preparation, input, name, count * sizeof(float), is_new);
}

int64_t l2_cache_bytes(void)
{
    static _Atomic int64_t known_bytes;
    int64_t bytes = atomic_load_explicit(&known_bytes, memory_order_relaxed);
    if (bytes == 0) {
        /* ARM reports no size, and a size of many megabytes is that of a cache that cores share. */
        bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
        bytes = bytes > 0 ? clamp_i64(bytes, 256 << 10, 2 << 20) : 512 << 10;
        atomic_store_explicit(&known_bytes, bytes, memory_order_relaxed);
    }
    return bytes;
}
