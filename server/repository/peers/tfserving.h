/* TensorFlow Serving's model config file, and its file of batching parameters. */
#ifndef INFERD_REPOSITORY_PEERS_TFSERVING_H
#define INFERD_REPOSITORY_PEERS_TFSERVING_H

#include "server/repository/peers/layer.h"

/* Reads a ModelServerConfig. Free it even after a failure. */
bool model_list_read(struct config *list, const char *path, struct text *warnings,
                     struct error *error);

/* Checks one, whether it is from a file or a request, and finds its entries. */
bool model_list_check(const struct config *list, struct config_value *entries, struct error *error);

/* Makes our `batching` block of the file. */
bool batching_file_read(const char *path, json_t **block, struct text *warnings,
                        struct error *error);

#endif
