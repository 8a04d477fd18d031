/* Builds jansson's containers with one check for memory, at the end. */
#ifndef INFERD_COMMON_JSON_BUILD_H
#define INFERD_COMMON_JSON_BUILD_H

#include <jansson.h>

/* These take the reference of `item`. On failure the container becomes NULL, and stays so. */
void json_list_add(json_t **list, json_t *item);
void json_object_add(json_t **object, const char *key, json_t *item);

#endif
