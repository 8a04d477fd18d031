/* Which files are models, by their names. */
#include "server/repository/walk.h"

#include <string.h>

const char USUAL_MODEL_FILE[] = "model.onnx", MODEL_FILE_SUFFIX[] = ".onnx";

size_t model_file_stem(const char *name)
{
    const char *dot = strrchr(name, '.');
    bool has_suffix = dot && dot > name && strcmp(dot, MODEL_FILE_SUFFIX) == 0;
    return has_suffix ? (size_t)(dot - name) : strlen(name);
}

bool is_model_file(const struct item *item)
{
    return !item->is_folder && item->name[model_file_stem(item->name)];
}

bool is_other_model_file(const struct item *item)
{
    return !item->is_folder && !is_model_file(item) &&
           name_is_like(item->name, "*.@(onnx|onnx.gz|onnx.zip|onxx|ort|pt|pth|ckpt|safetensors|pb|"
                                    "h5|keras|tflite|gguf|plan|engine|pkl|joblib)");
}

struct model_files model_files_in(const struct folder *folder)
{
    struct model_files files = {0};
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (!is_model_file(item))
            continue;
        files.first = files.count++ ? files.first : item;
        if (strcmp(item->name, USUAL_MODEL_FILE) == 0)
            files.chosen = item;
    }
    if (files.count == 1)
        files.chosen = files.first;
    return files;
}
