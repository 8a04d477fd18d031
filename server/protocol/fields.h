/*
 * Reads a request's parameters by a table, from its JSON and from its query. A key of the JSON that
 * the table lacks is an error, since nobody can tell that it would not have changed the answer. A
 * null is the same as no key.
 */
#ifndef INFERD_PROTOCOL_FIELDS_H
#define INFERD_PROTOCOL_FIELDS_H

#include "server/protocol/protocol.h"

/* Each says what `value` points to. */
enum field_kind {
    FIELD_END,
    FIELD_BOOL,    /* bool */
    FIELD_COUNT,   /* int64_t, 1 or more */
    FIELD_NUMBER,  /* double, finite */
    FIELD_STRING,  /* struct span */
    FIELD_CHOICE,  /* int64_t, the index among `choices`, in any case */
    FIELD_LATER,   /* struct scanner, a bookmark at a value of any form */
    FIELD_SKIPPED, /* it changes no answer */
    FIELD_REFUSED, /* with `reason` */
    FIELD_OBJECT,  /* of `fields` */
    FIELD_MORE,    /* has no key, and stands for all of `fields`, which may be NULL */
};

/* A table of these ends with a zeroed one. The first with a key counts. */
struct field {
    const char *key;
    enum field_kind kind;

    /* Where it goes: either or both. A model without that fact refuses the key. */
    void *value;
    const char *fact; /* of the whole pipeline */

    union {
        const char *const *choices; /* ends with NULL */
        const char *reason;
        const struct field *fields;
    };
};

/* The object that is next. `what` names it in a message. */
bool fields_read(struct exchange *exchange, struct scanner *scanner, const char *what,
                 const struct field *fields);

/* The value of one member of an object that is read by hand. False if the table lacks its key. */
bool fields_read_member(struct exchange *exchange, struct scanner *scanner, struct span key,
                        const struct field *fields);

/*
 * Also the plain values of a form that has been read. Others add to both, so here only an unknown
 * key that is near a known one is an error.
 */
bool fields_read_query(struct exchange *exchange, const struct field *fields);

/* The whole body, and then the query. */
bool fields_read_request(struct exchange *exchange, const struct field *fields);

#endif
