/* Other tools write a config.json too. This decides which part of each file is meant for us. */
#ifndef INFERD_REPOSITORY_CONFIG_CONFIG_FILES_H
#define INFERD_REPOSITORY_CONFIG_CONFIG_FILES_H

#include "server/repository/config/model_config.h"

/* Makes one document of the files. Whatever is left out gets a line in `warnings`. */
bool config_files_read(struct config *document, struct config_paths paths, struct text *warnings,
                       struct error *error);

/* ---- What it needs of model_config.c --------------------------------------------------------- */

const char *const *model_config_keys(void); /* ends with NULL */

/* Whether this is unmistakably one of our blocks, though its key may be misspelt. */
bool model_config_is_block(const char *key, struct config_value value);

/*
 * Of all in a model's config but its keys about versions, which a loaded version does not depend
 * on. NULL is an empty one. 0 if it cannot be read.
 */
uint64_t config_files_digest(const char *path);

#endif
