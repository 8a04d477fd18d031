#include "server/commands/score/origin.h"

#include "server/common/log.h"
#include "server/common/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- The model ------------------------------------------------------------------------------- */

static bool add_file(struct origin *origin, const struct part *part, struct error *error)
{
    char piece[64 << 10];
    struct file file;
    if (!part_path(part))
        return true;
    if (!file_open(&file, part->path, error))
        return false;
    uint32_t crc = 0;
    bool ok = true;
    for (size_t at = 0; ok && at < file.size_bytes; at += sizeof piece) {
        size_t size_bytes = (size_t)min_i64(sizeof piece, (int64_t)(file.size_bytes - at));
        ok = file_read(&file, at, piece, size_bytes, error);
        crc = ok ? crc32c_extend(crc, piece, size_bytes) : 0;
    }
    origin->model_fingerprint =
        fingerprint_mix(fingerprint_mix(origin->model_fingerprint, file.size_bytes), crc);
    file_close(&file);
    return ok;
}

bool origin_add_version(struct origin *origin, const struct manifest *manifest, struct error *error)
{
    bool ok = true;
    for (int role = 0; ok && role < PART_COUNT; role++)
        if (role != OWN_CHECKS && role != MODEL_CHECKS && role != OWN_WARM_UP)
            ok = add_file(origin, &manifest->parts[role], error);
    for (int i = 0; ok && i < manifest->companion_count; i++)
        ok = add_file(origin, &manifest->companions[i], error);
    for (int i = 0; ok && i < manifest->data_count; i++)
        ok = add_file(origin, &manifest->data[i], error);
    return ok;
}

/* ---- The hidden file ------------------------------------------------------------------------- */

static json_t *list_json(const struct string_list *list)
{
    json_t *json = json_array();
    for (int i = 0; i < list->count; i++)
        json_array_append_new(json, utf8_json(list->items[i]));
    return json;
}

/* Each key is also the words for it in a message. */
static json_t *origin_json(const struct origin *origin)
{
    const struct score_options *options = origin->options;
    char model[17];
    snprintf(model, sizeof model, "%016" PRIx64, origin->model_fingerprint);
    return json_pack("{ss ss so so si si so si si}", "version of inferd", INFERD_VERSION,
                     "model, version or config", model, "--set", list_json(origin->overrides),
                     "--parameter", list_json(&options->parameter), "--verb", options->verb,
                     "--input-format", options->input_format, "--columns",
                     utf8_json(options->columns ?: ""), "--header", options->header, "--decimal",
                     options->decimal);
}

/* It lies beside the file itself, wherever a link to that does. */
static bool find_path(const struct origin *origin, struct text *path, struct error *error)
{
    char real[PATH_MAX];
    if (!realpath(origin->options->output, real))
        return error_fail(error, ERROR_SYSTEM, "cannot find %s: %s", origin->options->output,
                          strerror(errno));
    const char *name = basename(real);
    text_printf(path, "%.*s.%s.inferd", (int)(name - real), real, name);
    return !path->failed || error_no_memory(error);
}

/* A run can do without it, unless that of an earlier run would then speak for this one. */
bool origin_write(const struct origin *origin, struct error *error)
{
    struct text path = {0};
    json_t *json = origin_json(origin);
    bool ok = find_path(origin, &path, error) &&
              (json_dump_file(json, path.data, JSON_INDENT(2)) == 0 ||
               error_fail(error, ERROR_SYSTEM, "cannot write %s: %s", path.data, strerror(errno)));
    if (!ok && access(text_string(&path), F_OK) != 0) {
        log_printf(LOG_WARNING, "--resume will not know what made this file: %s", error->message);
        *error = (struct error){0};
        ok = true;
    }
    json_decref(json);
    text_free(&path);
    return ok;
}

/* An output that was moved or copied alone may hold hours of work, which must not be stranded. */
static bool adopt(const struct origin *origin, const char *path, struct error *error)
{
    log_printf(
        LOG_WARNING,
        "%s is missing, so nothing shows that %s was begun with this model and these options", path,
        origin->options->output);
    return origin_write(origin, error);
}

static bool compare(json_t *own, const char *path, struct error *error)
{
    json_t *earlier = json_load_file(path, 0, NULL), *value;
    const char *key;
    bool ok = earlier ||
              error_fail(error, ERROR_INVALID, "%s, which says what made it, is damaged", path);
    json_object_foreach(own, key, value) {
        ok = ok && (json_equal(value, json_object_get(earlier, key)) ||
                    error_fail(error, ERROR_INVALID, "it was begun with another %s", key));
    }
    json_decref(earlier);
    return ok;
}

bool origin_check(const struct origin *origin, struct error *error)
{
    struct text path = {0};
    json_t *own = origin_json(origin);
    bool ok = (own || error_no_memory(error)) && find_path(origin, &path, error) &&
              (access(path.data, F_OK) == 0 ? compare(own, path.data, error)
                                            : adopt(origin, path.data, error));
    json_decref(own);
    text_free(&path);
    return ok || error_wrap(error, "cannot resume %s", origin->options->output);
}
