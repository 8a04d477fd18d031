#include "server/commands/score/origin.h"

#include "server/common/log.h"
#include "server/common/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Of the first bytes of a file. */
static bool checksum(const struct file *file, size_t size_bytes, uint32_t *crc, struct error *error)
{
    char piece[64 << 10];
    *crc = 0;
    for (size_t at = 0; at < size_bytes; at += sizeof piece) {
        size_t piece_bytes = (size_t)min_i64(sizeof piece, (int64_t)(size_bytes - at));
        if (!file_read(file, at, piece, piece_bytes, error))
            return false;
        *crc = crc32c_extend(*crc, piece, piece_bytes);
    }
    return true;
}

/* ---- The model ------------------------------------------------------------------------------- */

static bool add_file(struct origin *origin, const struct part *part, struct error *error)
{
    struct file file;
    uint32_t crc;
    if (!part_path(part))
        return true;
    if (!file_open(&file, part->path, error))
        return false;
    bool ok = checksum(&file, file.size_bytes, &crc, error);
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

/* ---- The sources ----------------------------------------------------------------------------- */

/* A last line that had no end must not have grown either. */
static bool has_only_grown(const struct file *file, const json_t *earlier)
{
    size_t size_bytes = (size_t)json_integer_value(json_object_get(earlier, "bytes"));
    struct error error = {ERROR_NONE};
    char joint[3] = "";
    uint32_t crc;
    return size_bytes == 0 ||
           (size_bytes < file->size_bytes && file_read(file, size_bytes - 1, joint, 2, &error) &&
            strpbrk(joint, "\r\n") && checksum(file, size_bytes, &crc, &error) &&
            crc == json_integer_value(json_object_get(earlier, "crc32c")));
}

/* Checks a table against its entry, if it has one, and brings that up to date. */
static bool note_source(json_t *sources, const char *path, struct error *error)
{
    struct file file;
    uint32_t crc;
    if (!file_open(&file, path, &(struct error){0}))
        return true; /* it fails as an item */
    bool ok = checksum(&file, file.size_bytes, &crc, error);
    json_t *name = utf8_json(path), *earlier = json_object_get(sources, json_string_value(name));
    json_t *now =
        json_pack("{sI sI}", "bytes", (json_int_t)file.size_bytes, "crc32c", (json_int_t)crc);
    if (ok && !json_equal(now, earlier) && !has_only_grown(&file, earlier))
        ok = error_fail(error, ERROR_INVALID,
                        "%s has changed since it was begun; start again without --resume", path);
    ok = ok &&
         (json_object_set(sources, json_string_value(name), now) == 0 || error_no_memory(error));
    json_decref(now);
    json_decref(name);
    file_close(&file);
    return ok;
}

/* Only files of many items that are named, so that photos and folders cost nothing. */
static bool note_sources(const struct origin *origin, json_t *record, struct error *error)
{
    bool ok = true;
    for (int i = 1; ok && i < origin->operands->count; i++) {
        const char *path = origin->operands->items[i];
        struct stat status;
        if (source_format(origin->options, path) != FORMAT_AUTO && strcmp(path, "-") != 0 &&
            stat(path, &status) == 0 && S_ISREG(status.st_mode))
            ok = note_source(json_object_get(record, "sources"), path, error);
    }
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
    return json_pack("{ss ss so so si si so si si s{}}", "version of inferd", INFERD_VERSION,
                     "model, version or config", model, "--set", list_json(origin->overrides),
                     "--parameter", list_json(&options->parameter), "--verb", options->verb,
                     "--input-format", options->input_format, "--columns",
                     utf8_json(options->columns ?: ""), "--header", options->header, "--decimal",
                     options->decimal, "sources");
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

static bool save(const json_t *record, const char *path, struct error *error)
{
    return json_dump_file(record, path, JSON_INDENT(2)) == 0 ||
           error_fail(error, ERROR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

/* A run can do without it, unless that of an earlier run would then speak for this one. */
bool origin_write(const struct origin *origin, struct error *error)
{
    struct text path = {0};
    json_t *json = origin_json(origin);
    bool ok = find_path(origin, &path, error) && note_sources(origin, json, error) &&
              save(json, path.data, error);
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

/* Sources may have grown, or be more, and the record then follows them. */
static bool compare(const struct origin *origin, json_t *own, const char *path, struct error *error)
{
    json_t *earlier = json_load_file(path, 0, NULL), *value;
    const char *key;
    bool ok = earlier ||
              error_fail(error, ERROR_INVALID, "%s, which says what made it, is damaged", path);
    json_object_update(json_object_get(own, "sources"), json_object_get(earlier, "sources"));
    json_object_foreach(own, key, value) {
        ok = ok && (json_is_object(value) || json_equal(value, json_object_get(earlier, key)) ||
                    error_fail(error, ERROR_INVALID, "it was begun with another %s", key));
    }
    ok = ok && note_sources(origin, own, error) &&
         (json_equal(own, earlier) || save(own, path, error));
    json_decref(earlier);
    return ok;
}

bool origin_check(const struct origin *origin, struct error *error)
{
    struct text path = {0};
    json_t *own = origin_json(origin);
    bool ok = (own || error_no_memory(error)) && find_path(origin, &path, error) &&
              (access(path.data, F_OK) == 0 ? compare(origin, own, path.data, error)
                                            : adopt(origin, path.data, error));
    json_decref(own);
    text_free(&path);
    return ok || error_wrap(error, "cannot resume %s", origin->options->output);
}
