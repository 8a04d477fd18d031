/* What runs before a signature: the restore op, and the init op with its assets. */
#include "engine/import/tensorflow/bundle.h"

#include <sys/stat.h>

static bool run_op(struct reader *reader, enum phase phase, const char *name,
                   const struct map *feeds)
{
    struct scope scope = {reader, &reader->top, &reader->graph, .feeds = feeds};
    struct edge edge;
    reader->phase = phase;
    const char *node =
        arena_printf(reader->arena, "^%s", parse_reference(reader->arena, name).node);
    bool ok = scope_start(&scope) && scope_link(&scope, node, &edge) && scope_run(&scope, edge);
    reader->phase = PHASE_SERVE;
    reader->top.checked = NULL;
    /* A branch or a loop that was unsupported has left its graph behind. */
    for (struct graph *child = reader->import->graph->first_child, *next; child; child = next) {
        next = child->next_sibling;
        if (!child->owner)
            graph_release(child);
    }
    return ok || error_wrap(reader->error, "its %s op", phase == PHASE_INIT ? "init" : "restore");
}

/* Whether a file's name stays inside assets/. */
static bool is_asset_name(const char *name)
{
    return *name && *name != '/' && !strstr(name, "../") && strcmp(basename(name), "..") != 0;
}

/* An asset's tensor holds its location in the model's folder, which says nothing of the server. */
static void feed_asset(struct reader *reader, const Tf__Asset *asset, struct map *feeds)
{
    char *location = arena_printf(reader->import->graph->arena, "assets/%s", asset->filename);
    struct value *value =
        graph_add_constant(reader->import->graph, DTYPE_BYTES, &(struct shape){0});
    *(struct span *)value->tensor.data = span_of(location);
    if (is_asset_name(asset->filename))
        map_put(&reader->assets, reader->arena, location, location);
    map_put(feeds, reader->arena,
            feed_key(reader->arena, parse_reference(reader->arena, asset->tensor->name)),
            item_of(reader, &reader->top, value));
}

bool run_setup(struct reader *reader, const struct setup *setup)
{
    struct map feeds = {0};
    for (size_t i = 0; i < setup->asset_count; i++)
        if (setup->assets[i]->tensor)
            feed_asset(reader, setup->assets[i], &feeds);
    struct stat status;
    bool has_index = lstat(import_external_path(reader->import, INDEX_LOCATION), &status) == 0;
    reader->lacks_variables = *setup->restore_op && !has_index;
    return (!*setup->restore_op || !has_index ||
            run_op(reader, PHASE_RESTORE, setup->restore_op, &feeds)) &&
           (!*setup->init_op || run_op(reader, PHASE_INIT, setup->init_op, &feeds));
}
