/* A SavedModel's signatures. */
#ifndef INFERD_IMPORT_TENSORFLOW_SIGNATURES_H
#define INFERD_IMPORT_TENSORFLOW_SIGNATURES_H

#include "engine/import/tensorflow/reader.h"

const Tf__Signature *find_signature(const Tf__MetaGraph *meta, const char *name); /* or NULL */

/* "serving_default", or else the first by name; "" if there is none. */
const char *default_signature(const Tf__MetaGraph *meta);

/* By name, as the file's own order is that of a hash table. */
struct terminals signature_terminals(struct arena *arena, const Tf__Signature *signature);

bool list_signatures(struct reader *reader, const Tf__MetaGraph *meta, struct signature_list *list);

#endif
