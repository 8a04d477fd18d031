#include "server/protocol/fields.h"

#include "server/protocol/codec/writer.h"

#include <stdio.h>

enum { MAX_KEYS = 32, MAX_KEY_BYTES = 64 };

static const struct field *find(const struct field *field, struct span key)
{
    for (; field && field->kind != FIELD_END; field++) {
        const struct field *found = field->kind == FIELD_MORE  ? find(field->fields, key)
                                    : span_is(key, field->key) ? field
                                                               : NULL;
        if (found)
            return found;
    }
    return NULL;
}

/* For messages. `keys` has room for MAX_KEYS and a NULL. */
static void list_keys(const struct field *field, bool lists_refused, struct names *keys)
{
    for (; field && field->kind != FIELD_END; field++) {
        if (field->kind == FIELD_MORE)
            list_keys(field->fields, lists_refused, keys);
        else if (keys->count < MAX_KEYS && (lists_refused || field->kind != FIELD_REFUSED))
            keys->items[keys->count++] = field->key;
    }
}

/* The key that one is a slip of the hand away from, or NULL. Any short word is near a short key. */
static const char *find_meant(struct span key, const struct names *keys)
{
    char given[MAX_KEY_BYTES];
    snprintf(given, sizeof given, "%.*s", SPAN_QUOTE(key));
    const char *nearest = keys->count ? nearest_name(given, keys->items) : NULL;
    bool is_near = nearest && is_near_name(given, nearest) &&
                   2 * (size_t)edit_distance(given, nearest) < strlen(nearest);
    return is_near ? nearest : NULL;
}

/* The keys that one object, or the query, has had so far. Set `count` to 0. */
struct sights {
    int count;
    const struct field *fields[MAX_KEYS];
};

static bool is_first_sight(struct exchange *exchange, const char *what, struct sights *sights,
                           const struct field *field)
{
    for (int i = 0; i < sights->count; i++)
        if (sights->fields[i] == field)
            return exchange_fail(exchange, "%s has '%s' twice", what, field->key);
    if (sights->count < MAX_KEYS)
        sights->fields[sights->count++] = field;
    return true;
}

/* ---- One value ------------------------------------------------------------------------------- */

union scalar {
    bool flag;
    int64_t count;
    double number;
    struct span string;
};

static bool read_count(struct scanner *scanner, const char *what, int64_t *count)
{
    struct scanner start = *scanner;
    if (scan_count(scanner, what, count) && *count > 0)
        return true;
    scanner->error->code = ERROR_NONE;
    return scan_mismatch(&start, what, "a whole number, 1 or more");
}

static bool read_choice(struct scanner *scanner, const char *what, const char *const *choices,
                        int64_t *index)
{
    struct span name;
    if (!scan_string(scanner, what, &name))
        return false;
    for (*index = 0; choices[*index]; ++*index)
        if (span_is_any_case(name, choices[*index]))
            return true;
    struct text list = {0};
    for (int i = 0; choices[i]; i++)
        text_printf(&list, "%s%s", !i ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    error_set(scanner->error, ERROR_INVALID, "%s must be %s, but is '%.*s'", what,
              text_string(&list), SPAN_QUOTE(name));
    text_free(&list);
    return false;
}

static bool store(struct exchange *exchange, const struct field *field, enum dtype dtype,
                  const union scalar *scalar)
{
    struct inference *inference = &exchange->inference;
    if (field->value)
        memcpy(field->value, scalar, dtype_size(dtype));
    if (field->fact && !inference_has_fact(inference, field->fact))
        return exchange_fail(exchange, "'%s' means nothing to model '%s'", field->key,
                             inference->servable->name);
    return !field->fact || inference_give_scalar(inference, field->fact, dtype, scalar);
}

static bool read_value(struct exchange *exchange, struct scanner *scanner,
                       const struct field *field)
{
    char what[MAX_KEY_BYTES];
    stpcpy(stpcpy(stpcpy(what, "'"), field->key), "'");
    union scalar scalar;
    switch (field->kind) {
    case FIELD_BOOL:
        return scan_bool(scanner, what, &scalar.flag) &&
               store(exchange, field, DTYPE_BOOL, &scalar);
    case FIELD_COUNT:
        return read_count(scanner, what, &scalar.count) &&
               store(exchange, field, DTYPE_I64, &scalar);
    case FIELD_NUMBER:
        return scan_number(scanner, what, &scalar.number) &&
               store(exchange, field, DTYPE_F64, &scalar);
    case FIELD_STRING:
        return scan_string(scanner, what, &scalar.string) &&
               store(exchange, field, DTYPE_BYTES, &scalar);
    case FIELD_CHOICE:
        return read_choice(scanner, what, field->choices, &scalar.count) &&
               store(exchange, field, DTYPE_I64, &scalar);
    case FIELD_LATER: *(struct scanner *)field->value = *scanner; return scan_skip(scanner);
    case FIELD_REFUSED: return exchange_fail(exchange, "%s %s", what, field->reason);
    case FIELD_OBJECT: return fields_read(exchange, scanner, what, field->fields);
    default: return scan_skip(scanner);
    }
}

/* ---- JSON ------------------------------------------------------------------------------------ */

static bool refuse_key(struct exchange *exchange, const char *what, const struct field *fields,
                       struct span key)
{
    struct names keys = {.items = (const char * [MAX_KEYS + 1]){NULL}};
    list_keys(fields, false, &keys);
    const char *meant = find_meant(key, &keys);
    if (meant)
        return exchange_fail(exchange, "%s has the unknown key '%.*s'; is it '%s'?", what,
                             SPAN_QUOTE(key), meant);
    return exchange_fail(exchange, "%s has the unknown key '%.*s'; it takes %s", what,
                         SPAN_QUOTE(key), keys.count ? names_string(&keys) : "none");
}

bool fields_read_member(struct exchange *exchange, struct scanner *scanner, struct span key,
                        const struct field *fields)
{
    const struct field *field = find(fields, key);
    if (field)
        read_value(exchange, scanner, field);
    return field != NULL;
}

bool fields_read(struct exchange *exchange, struct scanner *scanner, const char *what,
                 const struct field *fields)
{
    struct span key;
    struct sights sights = {0};
    for (scan_object(scanner, what); scan_member(scanner, &key);) {
        const struct field *field = find(fields, key);
        if (field && !is_first_sight(exchange, what, &sights, field))
            return false;
        if (!scan_null(scanner) && !(field ? read_value(exchange, scanner, field)
                                           : refuse_key(exchange, what, fields, key)))
            return false;
    }
    return scan_ok(scanner);
}

bool fields_read_request(struct exchange *exchange, const struct field *fields)
{
    struct span json = body_bytes(&exchange->body);
    if (!json.size)
        return exchange_fail(exchange, "the body is empty; send a JSON object");
    struct scanner scanner = exchange_scan(exchange, json);
    return fields_read(exchange, &scanner, "the body", fields) && scan_finish(&scanner) &&
           fields_read_query(exchange, fields);
}

/* ---- The query ------------------------------------------------------------------------------- */

struct query {
    struct exchange *exchange;
    const struct field *fields;
    const char *what;
    struct sights sights;
};

/* What the JSON would have said. Python spells a truth value with a capital. */
static bool as_json(struct exchange *exchange, const struct field *field, struct span value,
                    struct span *kept)
{
    struct text json = {.account = exchange->arena.account};
    if (field->kind == FIELD_BOOL && span_is_any_case(value, "true"))
        text_puts(&json, "true");
    else if (field->kind == FIELD_BOOL && span_is_any_case(value, "false"))
        text_puts(&json, "false");
    else if (field->kind == FIELD_STRING || field->kind == FIELD_CHOICE ||
             field->kind == FIELD_SKIPPED || !value.size || isalpha((unsigned char)*value.data))
        write_text(&json, value);
    else
        text_append(&json, value.data, value.size);
    return exchange_keep(exchange, &json, kept);
}

static bool check_unknown(const struct query *query, struct span key)
{
    struct names keys = {.items = (const char * [MAX_KEYS + 1]){NULL}};
    list_keys(query->fields, true, &keys);
    const char *meant = find_meant(key, &keys);
    return !meant || exchange_fail(query->exchange, "%s has the unknown key '%.*s'; is it '%s'?",
                                   query->what, SPAN_QUOTE(key), meant);
}

static bool read_plain(struct query *query, struct span key, struct span value)
{
    struct exchange *exchange = query->exchange;
    const struct field *field = find(query->fields, key);
    if (!field)
        return check_unknown(query, key);
    struct span json;
    if (!is_first_sight(exchange, query->what, &query->sights, field) ||
        !as_json(exchange, field, value, &json))
        return false;
    struct scanner scanner = exchange_scan(exchange, json);
    return (read_value(exchange, &scanner, field) && scan_finish(&scanner)) ||
           error_wrap(&exchange->error, "in %s", query->what);
}

static void read_parameter(void *context, const char *encoded_key, const char *encoded_value)
{
    struct query *query = context;
    struct exchange *exchange = query->exchange;
    struct span key, value;
    if (exchange->error.code == ERROR_NONE &&
        route_unescape(exchange, span_of(encoded_key), &key) &&
        route_unescape(exchange, span_of(encoded_value), &value))
        read_plain(query, key, value);
}

bool fields_read_query(struct exchange *exchange, const struct field *fields)
{
    struct query query; /* not zeroed, as most requests have no query */
    query.exchange = exchange;
    query.fields = fields;
    query.what = "the query";
    query.sights.count = 0;
    if (exchange->head.each_parameter)
        exchange->head.each_parameter(exchange->head.peer, read_parameter, &query);
    query.what = "the form";
    for (const struct form_value *each = exchange->form_values; each; each = each->next)
        if (exchange->error.code == ERROR_NONE)
            read_plain(&query, each->key, each->value);
    return exchange->error.code == ERROR_NONE;
}
