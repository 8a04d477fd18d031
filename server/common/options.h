/* Tables of options. A row describes one member of a struct, and reads it from text or JSON. */
#ifndef INFERD_COMMON_OPTIONS_H
#define INFERD_COMMON_OPTIONS_H

#include "server/common/config.h"

/* Each comment gives the type of the member. */
enum option_type {
    OPTION_BOOL,    /* bool; its flag takes no value */
    OPTION_INT,     /* int64_t, from `min` to `max` */
    OPTION_BYTES,   /* int64_t, from `min` to `max`, with an optional suffix: 64M */
    OPTION_STRING,  /* const char * */
    OPTION_CHOICE,  /* int, an index into `choices` */
    OPTION_STRINGS, /* struct string_list; its flag may be repeated */
    OPTION_DEVICES, /* struct string_list, from "0-3:4-7" or [{"cores": "0-3"}, {"cores": "4-7"}] */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that a row reads best */
struct option_spec {
    const char *name; /* with underscores; the flag has hyphens */
    size_t offset;
    enum option_type type;
    const char *initial; /* the default, as it would be typed; NULL leaves the member zero */
    const char *help;
    int64_t min, max;
    const char *const *choices; /* ends with NULL */
    const char *placeholder;    /* the value's name in --help, if not that of its type */
    bool is_for_all;            /* a setting that every command takes, and not only serve */
    bool is_guard; /* the server is open without it, so an empty value never means none */
};

/* The start of a row: {OPTION(struct settings, port), OPTION_INT, "8501", "Port", 0, 65535} */
#define OPTION(type, member) #member, offsetof(type, member)

/* Both set the option's member of `values`. Strings are copied into the arena. */
bool option_read_text(const struct option_spec *option, const char *text, void *values,
                      struct arena *arena, struct error *error);
bool option_read_json(const struct option_spec *option, struct config_value value, void *values,
                      struct arena *arena, struct error *error);

#endif
