/* Which files are models, by their names. */
#include "server/repository/scan/walk.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

size_t model_file_stem(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && model_format_of(name) ? (size_t)(dot - name) : strlen(name);
}

static bool starts_with(const struct item *item, const char *mark)
{
    char head[32];
    int fd = open(item->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd >= 0 ? pread(fd, head, sizeof head, 0) : 0;
    if (fd >= 0)
        close(fd);
    return size > 0 && span_starts((struct span){head, size}, mark);
}

/* Tensors and a SavedModel's notes end in .pb too. Those start with a number, as no graph does. */
static bool is_other_protobuf(const struct item *item)
{
    if (!name_is_like(item->name, "*.pb") || is_saved_model(item))
        return false;
    if (name_is_like(item->name, "@(fingerprint|keras_metadata|tfhub_module).pb"))
        return true;
    return starts_with(item, "\x08") || starts_with(item, "\x10"); /* field 1 or 2, as a varint */
}

bool is_saved_model(const struct item *item)
{
    return !item->is_folder && strcmp(item->name, SAVED_MODEL_FILE) == 0;
}

bool is_model_file(const struct item *item)
{
    return !item->is_folder && model_format_of(item->name) && !is_checkpoint(item) &&
           !is_other_protobuf(item);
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
                                    "h5|keras|tflite|gguf|plan|engine)");
}

#define SEE_TABULAR " (see docs/tabular.md)"

const char *advice_on_file(const struct item *item)
{
    if (name_is_like(item->name, "*.@(keras|h5|hdf5)"))
        return "Keras's own files hold no graph; load it in Keras, call model.export(path), and "
               "serve that folder";
    if (name_is_like(item->name, "saved_model.@(pbtxt|cpb)"))
        return "a SavedModel as text or in chunks is not read; save it as " SAVED_MODEL_FILE;
    if (name_is_like(item->name, "*.@(pkl|pickle|joblib|sav|skops)"))
        return "Python's objects are not read; load it, and export it to ONNX: a model of "
               "scikit-learn with skl2onnx.to_onnx(model, X[:1]), and one of XGBoost or LightGBM "
               "with onnxmltools" SEE_TABULAR;
    if (name_is_like(item->name, "*.@(ubj|bst|xgb)") ||
        (name_is_like(item->name, "*.@(json|model)") && starts_with(item, "{\"learner\"")))
        return "XGBoost's own files are not read; load it, and export it to ONNX with "
               "onnxmltools.convert_xgboost" SEE_TABULAR;
    if (name_is_like(item->name, "*.@(txt|lgb|model)") &&
        (starts_with(item, "tree\nversion=") || starts_with(item, "tree\r\nversion=")))
        return "LightGBM's own files are not read; load it, and export it to ONNX with "
               "onnxmltools.convert_lightgbm" SEE_TABULAR;
    if (name_is_like(item->name, "*.cbm"))
        return "CatBoost's own files are not read; load it, and call "
               "model.save_model(\"model.onnx\", format=\"onnx\")" SEE_TABULAR;
    return NULL;
}

const char *advice_on_folder(struct walk *walk, const struct folder *folder)
{
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (!item->is_folder && advice_on_file(item))
            return arena_printf(&walk->scan->arena, "; as for %s, %s", item->name,
                                advice_on_file(item));
    }
    return "";
}

static bool is_tensorflow(const struct item *item)
{
    return span_starts(span_of(model_format_of(item->name)->platform), "tensorflow");
}

static struct model_files files_among(const struct folder *folder, bool of_tensorflow)
{
    struct model_files files = {0};
    int usual_count = 0;
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (!is_model_file(item) || is_tensorflow(item) != of_tensorflow)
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

/* What lies beside TensorFlow's files was converted from them, on purpose, and so comes first. */
struct model_files model_files_among(const struct folder *folder)
{
    struct model_files files = files_among(folder, false);
    return files.count ? files : files_among(folder, true);
}

struct model_files model_files_in(struct walk *walk, const struct folder *folder)
{
    struct model_files files = files_among(folder, false);
    const struct item *weights = files.count ? NULL : huggingface_choose_weights(walk, folder);
    if (weights && !is_pickle(weights))
        return (struct model_files){1, weights, weights};
    files = files.count ? files : files_among(folder, true);
    return files.count || !weights ? files : (struct model_files){1, weights, weights};
}

/* The word is enough. A config that has it and is no ensemble's fails to load, and says why. */
struct part ensemble_file_in(struct walk *walk, const char *folder_path)
{
    static const struct {
        const char *file, *word;
    } SIGNS[] = {{CONFIG_FILE, "\"" ENSEMBLE_KEY "\""}, {TRITON_FILE, "ensemble_scheduling"}};
    for (int i = 0; i < COUNT_OF(SIGNS); i++) {
        struct part part = folder_part(walk, folder_path, SIGNS[i].file);
        if (part_mentions(&part, SIGNS[i].word))
            return part;
    }
    return (struct part){0};
}
