/* Which files are models, by their names. */
#include "server/repository/walk.h"

#include "server/repository/ensemble.h"

#include <string.h>

size_t model_file_stem(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && model_format_of(name) ? (size_t)(dot - name) : strlen(name);
}

bool is_model_file(const struct item *item)
{
    return !item->is_folder && model_format_of(item->name) && !is_checkpoint(item);
}

bool is_checkpoint(const struct item *item)
{
    return !item->is_folder && (strcmp(item->name, SAFETENSORS_FILE) == 0 ||
                                strcmp(item->name, SAFETENSORS_FILE INDEX_SUFFIX) == 0);
}

bool is_pickle(const struct item *item)
{
    return !item->is_folder && (strcmp(item->name, PICKLE_FILE) == 0 ||
                                strcmp(item->name, PICKLE_FILE INDEX_SUFFIX) == 0);
}

bool has_usual_name(const struct item *item)
{
    return is_model_file(item) && strcmp(item->name, model_format_of(item->name)->usual_file) == 0;
}

bool is_other_model_file(const struct item *item)
{
    return !item->is_folder && !is_model_file(item) &&
           name_is_like(item->name, "*.@(onnx|onnx.gz|onnx.zip|onxx|ort|pt|pth|ckpt|safetensors|pb|"
                                    "h5|keras|tflite|gguf|plan|engine|pkl|joblib)");
}

struct model_files model_files_among(const struct folder *folder)
{
    struct model_files files = {0};
    int usual_count = 0;
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (!is_model_file(item))
            continue;
        files.first = files.count++ ? files.first : item;
        if (has_usual_name(item) && usual_count++ == 0)
            files.chosen = item;
    }
    if (files.count == 1)
        files.chosen = files.first;
    if (usual_count > 1)
        files.chosen = NULL;
    return files;
}

struct model_files model_files_in(struct walk *walk, const struct folder *folder)
{
    struct model_files files = model_files_among(folder);
    const struct item *weights = files.count ? NULL : huggingface_choose_weights(walk, folder);
    return weights ? (struct model_files){1, weights, weights} : files;
}

/* The word is enough. A config that has it and is no ensemble's fails to load, and says why. */
struct part ensemble_file_in(struct walk *walk, const char *folder_path)
{
    enum { MAX_BYTES = 1 << 20 };
    static const struct {
        const char *file, *word;
    } SIGNS[] = {{CONFIG_FILE, "\"" ENSEMBLE_KEY "\""}};
    for (int i = 0; i < COUNT_OF(SIGNS); i++) {
        struct part part = folder_part(walk, folder_path, SIGNS[i].file);
        struct text text = {0};
        struct error unused;
        bool has_word = part_path(&part) && text_read_file(&text, part.path, MAX_BYTES, &unused) &&
                        strstr(text_string(&text), SIGNS[i].word);
        text_free(&text);
        if (has_word)
            return part;
    }
    return (struct part){0};
}
