/* The JSON files of a tokenizer. A tree of a whole vocabulary would take ten times as long. */
#include "server/common/json/number.h"
#include "server/common/json/scanner.h"
#include "server/common/utf8.h"
#include "server/processing/text/tokenizer/loader.h"

#include <math.h>

enum { MAX_DEPTH = 64 };

const char *loader_path(struct loader *loader, const char *name)
{
    return arena_printf(&loader->scratch, "%s/%s", loader->folder, name);
}

/* Each of these returns NULL after a failure, which is a lack of memory if the scan is still ok. */
static json_t *read_value(struct scanner *scanner, bool is_model);

static json_t *read_object(struct scanner *scanner, bool is_model)
{
    json_t *object = json_object();
    struct span key;
    for (scan_object(scanner, "the file"); object && scan_member(scanner, &key);) {
        bool is_bulk = is_model && (span_is(key, "vocab") || span_is(key, "merges"));
        json_t *value = is_bulk ? json_integer(scanner->at - scanner->start)
                                : read_value(scanner, scanner->depth == 1 && span_is(key, "model"));
        if (is_bulk)
            scan_skip(scanner);
        if (json_object_setn_new_nocheck(object, key.data, key.size, value) != 0)
            json_decrefp(&object);
    }
    return object;
}

static json_t *read_list(struct scanner *scanner)
{
    json_t *list = json_array();
    for (scan_array(scanner, "a value"); list && scan_item(scanner);)
        if (json_array_append_new(list, read_value(scanner, false)) != 0)
            json_decrefp(&list);
    return list;
}

static json_t *read_value(struct scanner *scanner, bool is_model)
{
    struct span string;
    bool truth;
    double number;
    switch (scan_peek(scanner)) {
    case '{': return read_object(scanner, is_model);
    case '[': return read_list(scanner);
    case 't':
    case 'f': return scan_bool(scanner, "a value", &truth) ? json_boolean(truth) : NULL;
    case '"':
        if (!scan_string(scanner, "a value", &string))
            return NULL;
        if (utf8_is_valid(string))
            return json_stringn_nocheck(string.data, string.size);
        error_set(scanner->error, ERROR_INVALID, "a string is not UTF-8; save the file as UTF-8");
        return NULL;
    default:
        if (scan_null(scanner))
            return json_null();
        if (number_read(&scanner->at, scanner->end, DTYPE_F64, &number) == NUMBER_MALFORMED) {
            scan_mismatch(scanner, "a value", "JSON");
            return NULL;
        }
        return !isfinite(number)                               ? json_null()
               : number == rint(number) && fabs(number) < 1e15 ? json_integer((json_int_t)number)
                                                               : json_real(number);
    }
}

bool loader_read_document(struct loader *loader, enum document document, const char *name)
{
    struct config *config = &loader->documents[document];
    struct config_file *file = config->files;
    file->path = loader_path(loader, name);
    config->file_count = 1;
    if (!utf8_read_file(&file->source, file->path, MAX_TOKENIZER_BYTES, loader->error)) {
        bool is_absent = loader->error->code == ERROR_NOT_FOUND;
        loader->error->code = is_absent ? ERROR_NONE : loader->error->code;
        return is_absent;
    }
    /* Unguarded, so that no half-made tree is left behind. */
    struct arena escaped = {0};
    struct scanner scanner =
        scan_start((struct span){text_string(&file->source), file->source.length}, MAX_DEPTH,
                   &escaped, loader->error);
    config->root = read_object(&scanner, false);
    arena_free(&escaped);
    if (!config->root && scan_ok(&scanner))
        return error_no_memory(loader->error);
    return scan_finish(&scanner) || error_wrap(loader->error, "%s", file->path);
}

bool loader_string(struct loader *loader, struct config_value value, struct span *string)
{
    *string = (struct span){"", json_string_length(value.json)};
    return value.json ? config_string(value, &string->data, loader->error)
                      : config_fail(value, loader->error, "it is missing");
}

bool loader_refuse(struct loader *loader, struct config_value value, const char *built)
{
    error_set(loader->error, ERROR_UNSUPPORTED, "'%.200s' is not built; inferd has %s",
              json_string_value(value.json) ?: "", built);
    config_blame(value, loader->error);
    return false;
}
