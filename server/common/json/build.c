#include "server/common/json/build.h"

static void drop(json_t **json)
{
    json_decref(*json);
    *json = NULL;
}

void json_list_add(json_t **list, json_t *item)
{
    if (json_array_append_new(*list, item) != 0)
        drop(list);
}

void json_object_add(json_t **object, const char *key, json_t *item)
{
    if (json_object_set_new(*object, key, item) != 0)
        drop(object);
}
