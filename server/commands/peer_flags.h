/* The command line of another server, which becomes one of ours. */
#ifndef INFERD_COMMANDS_PEER_FLAGS_H
#define INFERD_COMMANDS_PEER_FLAGS_H

#include "server/commands/command.h"

enum flag_form { TAKES_VALUE, TAKES_TRUTH };

/* A flag that is not among the command's options. It has one of the three strings. */
struct peer_flag {
    const char *name;
    enum flag_form form;
    const char *setting; /* ours, which takes its value */
    const char *idle;    /* why it has no effect */
    const char *refusal; /* why it stops the start, unless it is false, empty or `usual` */
    const char *usual;
};

struct peer_command {
    const struct peer_flag *flags;    /* ends with one that has no name */
    const char *const (*defaults)[2]; /* a setting and its value; ends with NULL */
    bool has_underscores;             /* in the command's own options */
    bool takes_prefixes;              /* a flag may be cut short, as getopt allows */
    bool skips_unknown;               /* with a warning, unless it seems a slip of the hand */

    /* Turns the command's options into settings and operands, once all are read. */
    bool (*adapt)(struct invocation *invocation, struct error *error);
};

/* Gives the settings their defaults, and replaces the words, which end with NULL. */
bool peer_read_words(const struct command *command, struct invocation *invocation, char ***words,
                     struct error *error);

/* For --help: a flag as an option, and whether one of theirs stands in a setting's place. */
enum { PEER_HELP_BYTES = 160 };
struct option_spec peer_describe(const struct peer_command *peer, const struct peer_flag *flag,
                                 char help[PEER_HELP_BYTES]);
bool peer_hides_setting(const struct command *command, const char *setting);

/* "true" or "false", for any word that the other servers take for one; else NULL. Accepts NULL. */
const char *peer_truth_of(const char *word);

/* A change is acted on once two scans agree, so they come twice as often as the other server's. */
static inline int64_t peer_poll_ms(int64_t wait_s)
{
    return clamp_i64(wait_s, 0, 3600) * 500;
}

/* For `adapt`: a key for every model, under those of its files. It takes the reference. */
bool peer_set_key(struct invocation *invocation, const char *key, json_t *value,
                  struct error *error);

#endif
