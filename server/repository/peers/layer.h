/* Our keys, as translated from another server's file. Errors about them name that file's lines. */
#ifndef INFERD_REPOSITORY_PEERS_LAYER_H
#define INFERD_REPOSITORY_PEERS_LAYER_H

#include "server/common/prototext.h"

struct layer {
    struct config *document; /* whose keys win */
    struct config_file file;
    bool lacks_memory;
};

struct layer layer_start(struct config *document, const char *path);

/* Whether the document has a key at its top, even as a null. */
bool layer_is_covered(const struct layer *layer, const char *key);

/*
 * Takes the reference to `value`. `block` may be NULL. A key at the top is not merged with the
 * document's, but left out whole.
 */
void layer_set(struct layer *layer, const char *block, const char *key, json_t *value,
               struct config_value from);

/* The same, for one more item of a list at the top that the document lacks. */
void layer_append(struct layer *layer, const char *key, json_t *item, struct config_value from);

/* Has errors about a key, or about what lies under it, name the line of `from`. */
void layer_note_line(struct layer *layer, struct config_value from, const char *format, ...)
    PRINTF_LIKE(3);

/* Both servers say `latest`, `all` and `specific` alike. Returns whether the policy counts. */
bool layer_set_policy(struct layer *layer, struct config_value policy);

/* Lays it under the document if `ok`, and frees it. */
bool layer_finish(struct layer *layer, bool ok, struct error *error);

/* The fields of such a policy. */
extern const struct text_field POLICY_FIELDS[];

/* ---- Values whose types a schema has checked: absent ones are "" and 0 ----------------------- */

static inline const char *string_at(const json_t *block, const char *key)
{
    return json_string_value(json_object_get(block, key)) ?: "";
}

static inline int64_t integer_at(const json_t *block, const char *key)
{
    return json_integer_value(json_object_get(block, key));
}

static inline int config_count(struct config_value list)
{
    return (int)json_array_size(list.json);
}

#endif
