/* /openapi.json is the file of that name, with the paths that pick a version or a label added. */
#include "server/protocol/admin/admin.h"

#include "server/protocol/admin/embed.h"

EMBED_FILE(openapi_source, "server/protocol/admin/openapi.json");

/* A copy of a path's item, with one more parameter, and that name after each operation's id. */
static json_t *item_with(json_t *item, const char *parameter)
{
    json_t *copy = json_deep_copy(item), *operation;
    json_t *reference = json_pack("{ss+}", "$ref", "#/components/parameters/", parameter);
    bool ok = json_array_append_new(json_object_get(copy, "parameters"), reference) == 0;
    const char *method;
    json_object_foreach(copy, method, operation) {
        const char *id = json_string_value(json_object_get(operation, "operationId"));
        ok &= !id || json_object_set_new(operation, "operationId",
                                         json_sprintf("%s_by_%s", id, parameter)) == 0;
    }
    if (!ok)
        json_decref(copy);
    return ok ? copy : NULL;
}

static json_t *expand_paths(struct exchange *exchange, json_t *paths)
{
    static const char *const selectors[] = {"version", "label"};
    json_t *expanded = json_object(), *item;
    const char *path;
    json_object_foreach(paths, path, item) {
        json_object_add(&expanded, path, json_incref(item));
        const char *rest = strstr(path, "{model}");
        rest = rest ? rest + strlen("{model}") : NULL;
        for (int i = 0; rest && i < COUNT_OF(selectors); i++)
            json_object_add(&expanded,
                            arena_printf(&exchange->arena, "%.*s/%ss/{%s}%s", (int)(rest - path),
                                         path, selectors[i], selectors[i], rest),
                            item_with(item, selectors[i]));
    }
    return expanded;
}

bool write_openapi(struct exchange *exchange)
{
    json_t *document = json_loads(openapi_source, 0, NULL);
    json_object_add(&document, "paths", expand_paths(exchange, json_object_get(document, "paths")));
    json_t *info = json_object_get(document, "info");
    json_object_set_new(info, "version", json_string(INFERD_VERSION));
    return reply_json(exchange, document);
}
