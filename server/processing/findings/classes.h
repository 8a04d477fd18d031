/* The names of the classes that are found, by the model's labels and its `classify` block. */
#ifndef INFERD_PROCESSING_FINDINGS_CLASSES_H
#define INFERD_PROCESSING_FINDINGS_CLASSES_H

#include "server/processing/results/classifier.h"

/* For a processor that has no block but that one. */
bool classes_check_block(struct config_value block, struct error *error);

/* Reads the `classify` block beside `block`. `output` is NO_NAME unless that names one. */
bool classes_bind(struct classifier *classes, struct config_value block,
                  const struct binding *binding);

/* How many classes the labels speak of, or 0. */
int64_t classes_named(const struct classifier *classes);

/* A label too many or too few would shift those after it, so only an offset may leave any out. */
bool classes_check(const struct classifier *classes, int64_t class_count, const struct port *output,
                   struct error *error);

/* A class's label, or else its index, in the arena. Its data is NULL if memory is short. */
struct span class_name(const struct classifier *classes, int64_t class, struct arena *arena);

#endif
