/*
 * Reads JSON configuration. Every error names the file, the line and the key:
 *
 *     models/net/config.json:3: image.perset: unknown key; the nearest is "preset"
 *
 * A reader given an absent value succeeds and leaves its result alone, so set the defaults first.
 */
#ifndef INFERD_COMMON_CONFIG_H
#define INFERD_COMMON_CONFIG_H

#include "engine/engine.h"

#include <jansson.h>

struct string_list {
    int count;
    const char **items;
};

/* One of the files that a document is made of. */
struct config_file {
    const char *path;
    struct text source;
    json_t *root;
    bool is_cut_off;     /* it did not parse, as it ends too soon */
    const char *section; /* the key that holds what counts, or NULL if all of it does */
    json_t *lines;       /* if it is not JSON: the line of each key, by its path */
};

enum { MAX_CONFIG_FILES = 6, MAX_CONFIG_BYTES = 16 << 20 };

/* A document. Ready to use when zeroed; it borrows paths and `overrides`. */
struct config {
    int file_count;
    struct config_file files[MAX_CONFIG_FILES]; /* the later wins */
    json_t *root;
    const struct string_list *overrides;
};

/* A place in a document, which may be absent. It lives as long as the document. */
struct config_value {
    const struct config *config;
    json_t *json; /* NULL if absent */
    char path[160];
    bool is_null; /* that is absent too, but not as a number, where it may stand for a NaN */
};

/* A byte order mark is skipped. Free even after a failure. */
bool config_read_file(struct config *config, const char *path, struct error *error);
bool config_read_string(struct config *config, const char *path, const char *json,
                        struct error *error);

/* The two halves of config_read_file, for a caller that looks at a file before it is used. */
bool config_file_read(struct config_file *file, const char *path, struct error *error);
void config_file_free(struct config_file *file);

/*
 * Takes the file over, and lays it on those before it, key by key at every depth. A null takes away
 * a key of theirs.
 */
bool config_add_file(struct config *config, struct config_file *file, struct error *error);

/* The same, but under all that the document has. */
bool config_underlay_file(struct config *config, struct config_file *file, struct error *error);

/* The line that a value, or else the nearest block around it, is on. 0 if it is in no file. */
int config_line(struct config_value value);

/* Applies KEY=VALUE items from --set. KEY is a dotted path; VALUE is JSON, or else a string. */
bool config_override(struct config *config, const struct string_list *overrides,
                     struct error *error);
void config_free(struct config *config);

struct config_value config_root(const struct config *config);
struct config_value config_get(struct config_value object, const char *key);
struct config_value config_at(struct config_value list, int index);

/* Checks for an object whose keys are all among `keys`, which ends with NULL. NULL allows any. */
bool config_object(struct config_value value, const char *const *keys, struct error *error);
#define CONFIG_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

bool config_list(struct config_value value, int min_count, int max_count, int *count,
                 struct error *error);
bool config_bool(struct config_value value, bool *result, struct error *error);
bool config_int(struct config_value value, int min, int max, int *result, struct error *error);
bool config_int64(struct config_value value, int64_t min, int64_t max, int64_t *result,
                  struct error *error);
bool config_number(struct config_value value, double *result, struct error *error);

/* A size: a number of bytes, or a string such as "64M". */
bool config_bytes(struct config_value value, int64_t min, int64_t max, int64_t *result,
                  struct error *error);

/* The result lives as long as the document. */
bool config_string(struct config_value value, const char **result, struct error *error);

/* A string among `choices`, which ends with NULL. The result is its index. */
bool config_choice(struct config_value value, const char *const *choices, int *result,
                   struct error *error);

/* An ERROR_INVALID about `value`, for the checks that a caller makes itself. It is false. */
#define config_fail(value, error, ...) \
    (error_set(error, ERROR_INVALID, __VA_ARGS__), config_wrap(value, error))

/* Puts the file, line and key in front of an error. */
void config_blame(struct config_value value, struct error *error);

/* The same, and false. */
#define config_wrap(value, error) (config_blame(value, error), error_false())

/* The letters to add, drop or change to make one name of the other, whatever their case. */
int edit_distance(const char *a, const char *b);

/* The one of `names` that takes the fewest edits to reach. They end with NULL. */
const char *nearest_name(const char *name, const char *const *names);

/* Whether two names differ by no more than a slip of the hand. */
bool is_near_name(const char *name, const char *other);

/* Frees what json_dumps() returned, which is not plain malloc's. */
void json_free_string(char *string);

#endif
