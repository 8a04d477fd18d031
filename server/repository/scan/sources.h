/* Where models are looked for: the paths of the command line, or those of a list of models. */
#ifndef INFERD_REPOSITORY_SCAN_SOURCES_H
#define INFERD_REPOSITORY_SCAN_SOURCES_H

#include "server/common/settings.h"

enum folder_kind { FOLDER_UNKNOWN, FOLDER_MODEL, FOLDER_REPOSITORY };

struct source {
    const char *path; /* a repository, one model's folder, or one file */
    const char *name; /* if not NULL, the path must be one model, which is given this name */

    /* The first scan to find a model sets it, so that no stray file changes what the rest mean. */
    enum folder_kind kind;
    bool may_be_absent; /* its model then fails, and the others are scanned */

    struct config_value listing; /* its entry in the list, which may be absent */
    uint64_t stamp;              /* of that */
};

struct sources {
    struct arena arena;
    const char *title; /* for messages */
    int count;
    struct source *items;
    struct config list;
};

/* Each returns NULL on failure. The first borrows its arguments, and the second its path. */
struct sources *sources_of_paths(struct string_list paths, const char *name, enum peer_kind peer,
                                 struct error *error);
struct sources *sources_of_file(const char *path, struct text *warnings, struct error *error);
struct sources *sources_of_list(const json_t *list, struct error *error);
void sources_free(struct sources *sources); /* accepts NULL */

#endif
