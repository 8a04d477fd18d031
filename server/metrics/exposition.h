/* Prometheus's text format, version 0.0.4. */
#ifndef INFERD_METRICS_EXPOSITION_H
#define INFERD_METRICS_EXPOSITION_H

#include "engine/engine.h"

/* Starts a family, all of whose samples must follow it. */
void exposition_family(struct text *text, const char *name, const char *type, const char *help);

/* `labels` is what goes between the braces, and may be empty. */
void exposition_sample(struct text *text, const char *name, const char *labels, double value);

/* A family of one sample, which has no labels. */
void exposition_single(struct text *text, const char *name, const char *type, const char *help,
                       double value);

/* A model's name is a file's, so it has at most 255 bytes before it is escaped. */
enum { LABELS_BYTES = 640 };

/* model="NAME",version="N", or the first alone for a negative version. */
const char *exposition_labels(char labels[LABELS_BYTES], const char *model, int64_t version);

/* inferd_build_info and the conventional process_* families. */
void exposition_process(struct text *text, double start_unix_s);

#endif
