#include "server/common/prototext.h"

#include "server/common/prototext_tokens.h"
#include "server/common/utf8.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_FILE_BYTES = 4 << 20, MAX_DEPTH = 32, MAX_FIELDS = 64 };

struct reader {
    struct tokens tokens;
    const struct text_schema *schema;
    json_t *lines;
    int depth;
};

/* A key as a config spells it: "input[0].dims". */
struct key {
    char path[sizeof((struct config_value *)NULL)->path];
};

static const struct text_field UNKNOWN = {"", FIELD_ANY};

static struct key key_after(const struct key *key, const char *separator, struct span name)
{
    struct key longer = *key;
    size_t length = strlen(key->path);
    snprintf(longer.path + length, sizeof longer.path - length, "%s%.*s", length ? separator : "",
             (int)name.size, name.data);
    return longer;
}

/* Takes the reference to `value`, which is NULL if it could not be made. */
static bool put(struct reader *reader, json_t *container, const char *name, json_t *value)
{
    return (name ? json_object_set_new_nocheck(container, name, value)
                 : json_array_append_new(container, value)) == 0 ||
           error_no_memory(reader->tokens.error);
}

static json_t *made(struct reader *reader, json_t *value)
{
    if (!value)
        error_no_memory(reader->tokens.error);
    return value;
}

static json_t *expect(struct reader *reader, const struct key *key, const char *expected)
{
    tokens_expect(&reader->tokens, key->path, expected);
    return NULL;
}

/* ---- Scalars: each returns NULL with the error set --------------------------------------------
 */

static json_t *read_string(struct reader *reader, const struct key *key)
{
    if (!tokens_has_string(&reader->tokens))
        return expect(reader, key, "a string in quotes");
    struct text bytes = {0};
    struct tokens start = reader->tokens;
    json_t *string = NULL;
    if (tokens_take_string(&reader->tokens, &bytes)) {
        struct span span = span_of(text_string(&bytes));
        if (span.size == bytes.length && utf8_is_valid(span))
            string = made(reader, json_string_nocheck(span.data));
        else
            (void)tokens_fail(&start, "%s: the string is not UTF-8, or holds a NUL", key->path);
    }
    text_free(&bytes);
    return string;
}

/* Decimal, hexadecimal or octal, as in C. It takes nothing if there is none of that type. */
static bool take_integer(struct tokens *tokens, enum field_type type, int64_t *number)
{
    static const uint64_t MOST[] = {[FIELD_INT32] = INT32_MAX,
                                    [FIELD_UINT32] = UINT32_MAX,
                                    [FIELD_INT64] = INT64_MAX,
                                    [FIELD_UINT64] = UINT64_MAX};
    struct tokens rest = *tokens;
    bool is_negative = (type == FIELD_INT32 || type == FIELD_INT64) && tokens_take(&rest, '-');
    struct span word = tokens_take_word(&rest);
    char *end;
    errno = 0;
    uint64_t size = strtoull(word.data, &end, 0);
    if (!word.size || errno || end != rest.at || size > MOST[type] + is_negative)
        return false;
    *number = is_negative ? (int64_t)(0 - size) : size > INT64_MAX ? INT64_MAX : (int64_t)size;
    *tokens = rest;
    return true;
}

static json_t *read_integer(struct reader *reader, enum field_type type, const struct key *key)
{
    static const char *const EXPECTED[] = {[FIELD_INT32] = "an integer of 32 bits",
                                           [FIELD_UINT32] = "an integer of 32 bits, 0 or more",
                                           [FIELD_INT64] = "an integer",
                                           [FIELD_UINT64] = "an integer, 0 or more"};
    int64_t number;
    return take_integer(&reader->tokens, type, &number) ? made(reader, json_integer(number))
                                                        : expect(reader, key, EXPECTED[type]);
}

/* The index of the next word among `names`, or -1. A number stands for itself. */
static int take_choice(struct tokens *tokens, const char *const *names)
{
    struct tokens rest = *tokens;
    int64_t number = -1;
    struct span word =
        take_integer(&rest, FIELD_UINT32, &number) ? span_of("") : tokens_take_word(&rest);
    for (int i = 0; names[i]; i++) {
        if (i == number || span_is(word, names[i])) {
            *tokens = rest;
            return i;
        }
    }
    return -1;
}

static json_t *read_bool(struct reader *reader, const struct key *key)
{
    struct tokens start = reader->tokens;
    int index = take_choice(&reader->tokens, CONFIG_NAMES("false", "true"));
    if (index < 0 && isalpha((unsigned char)tokens_peek(&start)))
        index = take_choice(&reader->tokens, CONFIG_NAMES("False", "True", "f", "t"));
    return index < 0 ? expect(reader, key, "true or false") : json_boolean(index % 2);
}

static json_t *read_enum(struct reader *reader, const char *const *names, const struct key *key)
{
    int index = take_choice(&reader->tokens, names);
    if (index >= 0)
        return made(reader, json_string(names[index]));
    struct tokens rest = reader->tokens;
    char word[64], expected[96];
    struct span found = tokens_take_word(&rest);
    snprintf(word, sizeof word, "%.*s", SPAN_QUOTE(found));
    snprintf(expected, sizeof expected, "a name such as %s, with no quotes",
             found.size ? nearest_name(word, names) : names[1]);
    return expect(reader, key, expected);
}

static json_t *skip_scalar(struct reader *reader, const struct key *key)
{
    struct tokens *tokens = &reader->tokens;
    if (tokens_has_string(tokens)) {
        struct text bytes = {0};
        json_t *is_set = tokens_take_string(tokens, &bytes) ? json_boolean(bytes.length) : NULL;
        text_free(&bytes);
        return is_set;
    }
    tokens_take(tokens, '-');
    struct span word = tokens_take_word(tokens);
    return word.size ? json_boolean(!span_is(word, "0") && !span_is_any_case(word, "false"))
                     : expect(reader, key, "a value");
}

/* ---- Blocks ---------------------------------------------------------------------------------- */

static bool read_fields(struct reader *reader, const struct text_field *fields, json_t *block,
                        const struct key *key, char closer);

static json_t *read_block(struct reader *reader, const struct text_field *fields,
                          const struct key *key)
{
    struct tokens *tokens = &reader->tokens;
    char closer = tokens_take(tokens, '{') ? '}' : tokens_take(tokens, '<') ? '>' : '\0';
    if (!closer)
        return expect(reader, key, "a block in { }");
    json_t *block = made(reader, json_object());
    bool ok = block &&
              (++reader->depth <= MAX_DEPTH ||
               tokens_fail(tokens, "blocks lie more than %d deep", MAX_DEPTH)) &&
              read_fields(reader, fields, block, key, closer);
    reader->depth--;
    if (ok)
        return block;
    json_decref(block);
    return NULL;
}

static json_t *skip_value(struct reader *reader, const struct key *key)
{
    char next = tokens_peek(&reader->tokens);
    if (next != '{' && next != '<')
        return skip_scalar(reader, key);
    json_t *block = read_block(reader, NULL, key);
    json_t *is_set = block ? json_boolean(json_is_true(json_object_get(block, ""))) : NULL;
    json_decref(block);
    return is_set;
}

static json_t *read_value(struct reader *reader, const struct text_field *field,
                          const struct key *key)
{
    switch (field->type) {
    case FIELD_STRING: return read_string(reader, key);
    case FIELD_BOOL: return read_bool(reader, key);
    case FIELD_ENUM: return read_enum(reader, field->of, key);
    case FIELD_BLOCK:
    case FIELD_MAP: return read_block(reader, field->of, key);
    case FIELD_ANY: return skip_value(reader, key);
    default: return read_integer(reader, field->type, key);
    }
}

/* Takes the reference to `entry`. Of two with one key, the last counts. */
static bool put_entry(struct reader *reader, const struct text_field *field, json_t *map,
                      json_t *entry, const struct key *key, int line)
{
    const char *name = json_string_value(json_object_get(entry, "key")) ?: "";
    enum field_type type = ((const struct text_field *)field->of)[1].type;
    json_t *value = json_incref(json_object_get(entry, "value"))
                        ?: type == FIELD_BLOCK ? json_object()
                       : type == FIELD_STRING  ? json_string("")
                                               : json_integer(0);
    struct key longer = key_after(key, ".", span_of(name));
    bool ok = put(reader, map, name, value) &&
              put(reader, reader->lines, longer.path, json_integer(line));
    json_decref(entry);
    return ok;
}

/* Reads one value of a field, and adds it to those that the block has. */
static bool add_value(struct reader *reader, const struct text_field *field, json_t *block,
                      const struct key *key)
{
    json_t *values = json_object_get(block, field->name);
    struct key own = *key;
    if (json_is_array(values) && field->type == FIELD_BLOCK) {
        char index[24];
        snprintf(index, sizeof index, "[%zu]", json_array_size(values));
        own = key_after(key, "", span_of(index));
    }
    tokens_peek(&reader->tokens);
    int line = reader->tokens.line;
    json_t *value = read_value(reader, field, &own);
    if (!value)
        return false;
    if (field->type == FIELD_MAP)
        return put_entry(reader, field, values, value, key, line);
    if (field->type == FIELD_ANY)
        return json_is_true(values) || put(reader, block, field->name, value);
    if (!values)
        return put(reader, block, field->name, value);
    return put(reader, values, NULL, value) &&
           (field->type != FIELD_BLOCK || put(reader, reader->lines, own.path, json_integer(line)));
}

static bool add_values(struct reader *reader, const struct text_field *field, json_t *block,
                       const struct key *key)
{
    struct tokens *tokens = &reader->tokens;
    bool is_list = field->flags & REPEATED, is_map = field->type == FIELD_MAP;
    if ((is_list || is_map) && !json_object_get(block, field->name) &&
        !put(reader, block, field->name, is_map ? json_object() : json_array()))
        return false;
    if (!(is_list || is_map || field->type == FIELD_ANY) || !tokens_take(tokens, '['))
        return add_value(reader, field, block, key);
    while (!tokens_take(tokens, ']')) {
        if (!add_value(reader, field, block, key))
            return false;
        if (!tokens_take(tokens, ',') && tokens_peek(tokens) != ']')
            return tokens_expect(tokens, key->path, "a comma or ]");
    }
    return true;
}

/* NULL with the error set. */
static const struct text_field *find_field(struct reader *reader, const struct text_field *fields,
                                           struct span name, const struct key *key)
{
    const char *names[MAX_FIELDS + 1] = {0};
    for (int i = 0; i < MAX_FIELDS && fields[i].name; i++) {
        if (span_is(name, fields[i].name))
            return &fields[i];
        names[i] = fields[i].name;
    }
    char word[64];
    snprintf(word, sizeof word, "%.*s", SPAN_QUOTE(name));
    struct error problem;
    struct tokens here = reader->tokens;
    const struct text_schema *schema = reader->schema;
    here.error = schema->skips_unknown ? &problem : here.error;
    (void)tokens_fail(&here, "%s: unknown key%s%s%s", key->path,
                      schema->skips_unknown ? ", which is ignored" : "",
                      *names ? "; the nearest is " : "", *names ? nearest_name(word, names) : "");
    if (schema->skips_unknown && schema->warnings)
        text_printf(schema->warnings, "%s\n", problem.message);
    return schema->skips_unknown ? &UNKNOWN : NULL;
}

static bool check_first(struct reader *reader, const struct text_field *fields,
                        const struct text_field *field, const json_t *block, const struct key *key)
{
    bool is_single = !(field->flags & REPEATED) && field->type < FIELD_MAP;
    if (is_single && json_object_get(block, field->name))
        return tokens_fail(&reader->tokens, "%s: it is given twice; keep one", key->path);
    for (const struct text_field *other = fields; field->flags & ONE_OF && other->name; other++)
        if (other != field && other->flags & ONE_OF && json_object_get(block, other->name))
            return tokens_fail(&reader->tokens, "%s: it cannot stand beside %s; keep one",
                               key->path, other->name);
    return true;
}

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_integer_value(value) || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

/* `fields` is NULL in a block that is being skipped. */
static bool read_field(struct reader *reader, const struct text_field *fields, json_t *block,
                       const struct key *outer)
{
    struct tokens *tokens = &reader->tokens;
    struct span name = tokens_take_word(tokens);
    struct key key = key_after(outer, ".", name);
    int line = tokens->line;
    const struct text_field *field = fields ? find_field(reader, fields, name, &key) : &UNKNOWN;
    if (!field || !check_first(reader, fields, field, block, &key))
        return false;
    bool was_set = is_set(json_object_get(block, field->name));
    tokens_take(tokens, ':');
    if (!add_values(reader, field, block, &key))
        return false;
    if (field->idle && reader->schema->warnings && !was_set &&
        is_set(json_object_get(block, field->name)))
        text_printf(reader->schema->warnings, "%s:%d: %s has no effect: %s\n", tokens->path, line,
                    key.path, field->idle);
    if (!tokens_take(tokens, ','))
        tokens_take(tokens, ';');
    return field == &UNKNOWN || json_object_get(reader->lines, key.path) ||
           put(reader, reader->lines, key.path, json_integer(line));
}

static bool read_fields(struct reader *reader, const struct text_field *fields, json_t *block,
                        const struct key *key, char closer)
{
    struct tokens *tokens = &reader->tokens;
    struct tokens opening = *tokens;
    for (char next; (next = tokens_peek(tokens)) != closer;) {
        if (!next)
            return tokens_fail(&opening, "%s: the block has no closing %c", key->path, closer);
        if (!isalpha((unsigned char)next) && next != '_')
            return tokens_expect(tokens, key->path, "a key");
        if (!read_field(reader, fields, block, key))
            return false;
    }
    tokens->at += closer != '\0';
    if (fields)
        json_object_del(block, UNKNOWN.name);
    return true;
}

bool prototext_read(struct config *config, const char *path, const struct text_schema *schema,
                    struct error *error)
{
    struct config_file *file = &config->files[config->file_count++];
    *file = (struct config_file){path, .root = json_object(), .lines = json_object()};
    config->root = json_incref(file->root);
    if (!file->root || !file->lines)
        return error_no_memory(error);
    if (!utf8_read_file(&file->source, path, MAX_FILE_BYTES, error))
        return false;
    struct reader reader = {{path, text_string(&file->source), 1, error}, schema, file->lines};
    return put(&reader, file->lines, "", json_integer(1)) &&
           read_fields(&reader, schema->fields, file->root, &(struct key){""}, '\0');
}
