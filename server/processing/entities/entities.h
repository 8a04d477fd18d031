/* The labels of a text's tokens, merged into entities as Transformers' pipeline merges them. */
#ifndef INFERD_PROCESSING_ENTITIES_H
#define INFERD_PROCESSING_ENTITIES_H

#include "server/processing/findings/findings.h"

#define FACT_ENTITY_WORDS "entity_words"   /* BYTES [findings] */
#define FACT_ENTITY_PLACES "entity_places" /* INT64 [findings, ENTITY_PLACE_COUNT] */

/* The first two count code points. The third is the place of its first token. */
enum entity_place { ENTITY_START, ENTITY_END, ENTITY_INDEX, ENTITY_PLACE_COUNT };

/* A request may give these: an INT64 scalar, and BYTES [labels] in place of "O". */
#define FACT_AGGREGATION "aggregation"
#define FACT_IGNORED_LABELS "ignored_labels"

enum aggregation {
    AGGREGATE_NONE,
    AGGREGATE_SIMPLE, /* the default */
    AGGREGATE_FIRST,
    AGGREGATE_AVERAGE,
    AGGREGATE_MAX,
};

#endif
