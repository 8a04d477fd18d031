/*
 * GPUs are driven by a module that is loaded on demand, so that the program needs none of their
 * libraries. It defines `inferd_gpu_module`, and may call what engine/exports.list names. It is
 * never unloaded.
 */
#ifndef INFERD_RUNTIME_GPU_MODULE_H
#define INFERD_RUNTIME_GPU_MODULE_H

#include "engine/runtime/backend.h"

enum { MAX_GPUS = 64 };

struct gpu_module {
    const char *version; /* INFERD_VERSION; a module of another release is refused */

    /*
     * Called once, before the rest. Fills in as much of the survey as it can, even if it fails. The
     * error gives the cause, the versions found and needed, and the fix.
     */
    bool (*start)(struct gpu_survey *survey, struct error *error);

    /* `index` is below the survey's count. One call at a time, and none after one that succeeded.
     * What it returns lasts for ever. */
    const struct gpu *(*open)(int index, struct error *error);

    /* From any thread. */
    struct gpu_usage (*usage)(const struct gpu *gpu);
};

extern const struct gpu_module inferd_gpu_module;

/* As gpu_warn, with nothing to say. */
void gpu_note(const struct gpu *gpu, enum gpu_event event);

#endif
