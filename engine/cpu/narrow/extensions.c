#include "engine/cpu/narrow/extensions.h"

#include "engine/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

static bool must_emulate(void)
{
    const char *setting = getenv("INFERD_EMULATE");
    return setting && strcmp(setting, "1") == 0;
}

const struct narrow_routines *narrow_routines_of(const struct backend *backend)
{
#if defined(__x86_64__)
    if (routines_of(backend) == &routines_avx512)
        return &narrow_routines_avx512;
    if (routines_of(backend) == &routines_avx2)
        return &narrow_routines_avx2;
#endif
    (void)backend;
    return &narrow_routines_generic;
}

bool prepare_narrow_routines(struct preparation *preparation)
{
    preparation->state = narrow_routines_of(preparation->backend);
    return true;
}

const struct dots *byte_dots_of(const struct backend *backend)
{
    const struct dots *emulated = narrow_routines_of(backend)->byte_dots;
    if (must_emulate())
        return emulated;
#if defined(__x86_64__)
    if (emulated == &byte_dots_avx512 && __builtin_cpu_supports("avx512vnni"))
        return &byte_dots_vnni_avx512;
    /* Not every compiler's builtin knows AVX-VNNI. */
    unsigned features, unused;
    if (emulated == &byte_dots_avx2 &&
        __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & bit_AVXVNNI)
        return &byte_dots_vnni_avx2;
#endif
    return emulated;
}

bool cpu_favours_int8(void)
{
    return narrow_routines_of(cpu_backend(NULL)) != &narrow_routines_generic;
}

bool cpu_adds_in_16_bits(void)
{
    return byte_dots_of(cpu_backend(NULL))->is_short;
}

const struct dots *bf16_dots_of(const struct backend *backend)
{
    const struct dots *emulated = narrow_routines_of(backend)->bf16_dots;
#if defined(__x86_64__)
    if (!must_emulate() && emulated == &bf16_dots_avx512 && __builtin_cpu_supports("avx512bf16"))
        return &bf16_dots_native_avx512;
#endif
    return emulated;
}

bool cpu_has_bf16(void)
{
    const struct backend *backend = cpu_backend(NULL);
    return must_emulate() || bf16_dots_of(backend) != narrow_routines_of(backend)->bf16_dots;
}
