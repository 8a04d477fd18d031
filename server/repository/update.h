/* One update of one model, which update.c and slot.c share. */
#ifndef INFERD_REPOSITORY_UPDATE_H
#define INFERD_REPOSITORY_UPDATE_H

#include "server/repository/catalog.h"

struct update {
    struct repository *repository;
    struct entry *entry;
    const struct model_source *source;
    enum update_kind kind;
    struct model_config config; /* the model's, for its keys about versions */
    struct lineup next;
    int64_t failed_version; /* the last so far, or -1 */
    struct error failure;   /* the first */
    bool has_lost_member;   /* so an ensemble that was served no longer can be */

    /* It is one of two, with and without config.pbtxt. Only the failures of one are reported. */
    bool is_trial;
    struct text held; /* their lines, with '!' before a new one and ' ' before a repeat, and NULs */
};

/* Whether a failure is only the one that is being retried, which the log has already. */
bool update_repeats(const struct update *update, const struct error *error);

/* Counts a failure, and logs it as "<action> <subject>: <error>". */
void update_fail(struct update *update, const char *action, const char *subject,
                 const struct error *error);

/* Puts a version in the next lineup; call it from the highest down. False if memory is short. */
bool slot_update(struct update *update, const struct manifest *manifest);

#endif
