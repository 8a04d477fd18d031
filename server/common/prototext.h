/*
 * Reads protobuf's text format into a config, whose errors then name the file, the line and the
 * key. The result is in protobuf's JSON form: lists for repeated fields, objects for maps and the
 * names of enums, but with the fields' own names, and numbers as numbers.
 */
#ifndef INFERD_COMMON_PROTOTEXT_H
#define INFERD_COMMON_PROTOTEXT_H

#include "server/common/config.h"

enum field_type {
    FIELD_STRING,
    FIELD_BOOL,
    FIELD_INT32,
    FIELD_UINT32,
    FIELD_INT64,
    FIELD_UINT64, /* those above INT64_MAX become that */
    FIELD_ENUM,   /* `of` is the names in the order of their numbers, ending with NULL */
    FIELD_BLOCK,  /* `of` is its fields */
    FIELD_MAP,    /* `of` is the fields "key", which is a string, and "value" */
    FIELD_ANY,    /* only its syntax is checked; it becomes whether it says more than a default */
};

enum { REPEATED = 1, ONE_OF = 2 }; /* a block has at most one field that is ONE_OF */

/* A list of them ends with one that has no name. */
struct text_field {
    const char *name;
    enum field_type type;
    int flags;
    const void *of;
    const char *idle; /* why it has no effect; NULL if it has one */
};

#define TEXT_FIELDS(...) ((const struct text_field[]){__VA_ARGS__, {0}})

struct text_schema {
    const struct text_field *fields;
    struct text *warnings; /* gets a line for each idle field that is set; may be NULL */
    bool skips_unknown;    /* with a warning; otherwise an unknown field is an error */
};

/* The config must be empty, and borrows the path. Free it even after a failure. */
bool prototext_read(struct config *config, const char *path, const struct text_schema *schema,
                    struct error *error);

#endif
