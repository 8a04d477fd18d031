/* Finds and starts the GPU module, and opens its devices. */
#include "engine/runtime/gpu_module.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODULE_NAME "libinferd-cuda.so"

static struct {
    pthread_once_t once;
    const struct gpu_module *module; /* NULL if it did not start */
    struct gpu_survey survey;
    struct error error;

    pthread_mutex_t lock;
    const struct gpu *gpus[MAX_GPUS];
} state = {PTHREAD_ONCE_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};

/* Beside the program, as it is built, or in lib/inferd, as it is installed. */
static bool find_module(char path[static PATH_MAX], struct error *error)
{
    char program[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    static const char *const folders[] = {"", "/../lib/inferd"};
    for (int i = 0; slash && i < COUNT_OF(folders); i++) {
        snprintf(path, PATH_MAX, "%.*s%s/" MODULE_NAME, (int)(slash - program), program,
                 folders[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return error_fail(error, ERROR_UNSUPPORTED,
                      "this inferd was built without GPU support, as there is no " MODULE_NAME
                      " beside it. Install CUDA 13 and cuDNN 9 and run 'make' again, or use the "
                      "CUDA image");
}

static const struct gpu_module *load_module(struct error *error)
{
    char found[PATH_MAX];
    const char *path = getenv("INFERD_GPU_MODULE");
    if (!path && !find_module(found, error))
        return NULL;
    path = path ? path : found;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct gpu_module *module = library ? dlsym(library, "inferd_gpu_module") : NULL;
    if (!module)
        error_set(error, ERROR_UNSUPPORTED,
                  "the GPU module cannot be loaded: %s. It needs the libraries of CUDA 13 and "
                  "cuDNN 9: install them, or add their folder to LD_LIBRARY_PATH",
                  dlerror());
    else if (strcmp(module->version, INFERD_VERSION) != 0)
        error_set(error, ERROR_UNSUPPORTED,
                  "%s is from inferd %s, but this is " INFERD_VERSION
                  ". Install both from one build",
                  path, module->version);
    else
        return module;
    return NULL;
}

static void start(void)
{
    const struct gpu_module *module = load_module(&state.error);
    if (module && module->start(&state.survey, &state.error))
        state.module = module;
    state.survey.count = state.module ? (int)min_i64(state.survey.count, MAX_GPUS) : 0;
}

bool gpu_survey(struct gpu_survey *survey, struct error *error)
{
    pthread_once(&state.once, start);
    *survey = state.survey;
    if (!state.module)
        *error = state.error;
    return state.module != NULL;
}

const struct gpu *gpu_open(int index, struct error *error)
{
    struct gpu_survey survey;
    const struct gpu *gpu = NULL;
    if (!gpu_survey(&survey, error)) {
        /* The error is the module's. */
    } else if (index < 0 || index >= survey.count) {
        error_set(error, ERROR_NOT_FOUND,
                  "there is no such device, as this process sees %d GPU%s, numbered from 0. Check "
                  "CUDA_VISIBLE_DEVICES, and the GPUs given to the container",
                  survey.count, survey.count == 1 ? "" : "s");
    } else {
        pthread_mutex_lock(&state.lock);
        if (!state.gpus[index])
            state.gpus[index] = state.module->open(index, error);
        gpu = state.gpus[index];
        pthread_mutex_unlock(&state.lock);
    }
    if (!gpu)
        error_prefix(error, "gpu:%d", index);
    return gpu;
}

struct gpu_usage gpu_usage(const struct gpu *gpu)
{
    return state.module->usage(gpu);
}
