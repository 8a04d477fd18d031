/* What can be learnt of a model's files without loading it. */
#include "engine/engine.h"

#include "engine/import/import.h"

#include <string.h>

static bool list_paths(const struct stored_tensor *tensors, size_t count, void *context,
                       struct error *error)
{
    struct text *paths = context;
    const char *last = "";
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].is_apart && strcmp(tensors[i].path, last) != 0) {
            last = tensors[i].path;
            text_append(paths, last, strlen(last) + 1);
        }
    }
    return !paths->failed || error_no_memory(error);
}

bool model_list_data_files(const char *path, struct text *paths, struct error *error)
{
    return import_survey(path, list_paths, paths, error);
}

static bool measure(const struct stored_tensor *tensors, size_t count, void *zeros,
                    struct error *error)
{
    return zeros_measure(tensors, count, zeros, error);
}

bool model_measure_zeros(const char *path, struct zeros *zeros, struct error *error)
{
    return import_survey(path, measure, zeros, error);
}
