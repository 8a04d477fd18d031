#include "engine/base/workspace.h"

#include "engine/base/blob.h"
#include "engine/base/budget.h"

#include <string.h>

enum { BLOB_OVERHEAD_BYTES = 192 };

/* Heads the blob of one piece of scratch. */
struct overflow {
    struct overflow *next;
    size_t depth_bytes;
};

/* Heads a blob that holds the bytes of strings. */
struct shelf {
    struct shelf *next;
    size_t used_bytes; /* this header among them */
};

enum { SHELF_BYTES = 32 * 1024 };

bool workspace_has_room(struct workspace *workspace, size_t size_bytes, struct error *error)
{
    size_t used = workspace->used_bytes + workspace->stack_depth_bytes;
    if (used <= workspace->limit_bytes && size_bytes <= workspace->limit_bytes - used) {
        if (used + size_bytes > workspace->peak_bytes)
            workspace->peak_bytes = used + size_bytes;
        return true;
    }
    double needed_mb = ((double)used + (double)size_bytes) / 0x1p20;
    struct budget_limit budget = budget_limit();
    if (workspace->limit_bytes >= (size_t)budget.size_bytes)
        return error_fail(error, ERROR_LIMIT,
                          "the run needs %.0f MB of memory, and the limit is %.0f MB (%s)",
                          needed_mb, (double)budget.size_bytes / 0x1p20, budget.name);
    return error_fail(error, ERROR_LIMIT,
                      "the run needs %.0f MB of memory, and the model's limit is %.0f MB",
                      needed_mb, (double)workspace->limit_bytes / 0x1p20);
}

static void *remove_spare(struct workspace *workspace, int index)
{
    void **spares = workspace->spares, *blob = spares[index];
    workspace->spare_count--;
    memmove(spares + index, spares + index + 1, (workspace->spare_count - index) * sizeof *spares);
    workspace->spare_bytes -= blob_size(blob);
    return blob;
}

void workspace_shed(struct workspace *workspace)
{
    while (workspace->spare_count > 0)
        blob_release(remove_spare(workspace, workspace->spare_count - 1));
    if (workspace->stack_depth_bytes == 0) {
        blob_release(workspace->stack);
        workspace->stack = NULL;
    }
}

size_t workspace_held_bytes(const struct workspace *workspace)
{
    return workspace->used_bytes + workspace->spare_bytes +
           (workspace->stack ? blob_size(workspace->stack) : 0);
}

/* Nobody else can take back the spares of a workspace that is in use. */
void *workspace_allocate(struct workspace *workspace, size_t size_bytes, struct error *error)
{
    if (size_bytes > (size_t)budget_process_room_bytes())
        workspace_shed(workspace);
    void *blob = blob_alloc(size_bytes);
    if (!blob)
        error_no_memory(error);
    return blob;
}

/* The smallest spare that is not lent, and is large enough and not wastefully so, or -1. */
static int find_spare(const struct workspace *workspace, size_t size_bytes)
{
    int best = -1;
    size_t best_size = 2 * size_bytes + CACHE_LINE_BYTES;
    for (int i = 0; i < workspace->spare_count; i++) {
        size_t size = blob_size(workspace->spares[i]);
        if (size >= size_bytes && size <= best_size && !blob_is_shared(workspace->spares[i])) {
            best = i;
            best_size = size;
        }
    }
    return best;
}

void *workspace_take(struct workspace *workspace, size_t size_bytes, struct error *error)
{
    if (!workspace_has_room(workspace, size_bytes, error))
        return NULL;
    int spare = find_spare(workspace, size_bytes);
    void *blob = spare >= 0 ? remove_spare(workspace, spare)
                            : workspace_allocate(workspace, size_bytes, error);
    if (blob)
        workspace->used_bytes += blob_size(blob) + BLOB_OVERHEAD_BYTES;
    return blob;
}

void workspace_drop(struct workspace *workspace, void *blob)
{
    if (!blob || blob_is_shared(blob))
        blob_release(blob);
    else
        workspace_lend(workspace, blob);
}

void workspace_lend(struct workspace *workspace, void *blob)
{
    if (workspace->spare_count == WORKSPACE_SPARES)
        blob_release(remove_spare(workspace, 0));
    workspace->used_bytes -= blob_size(blob) + BLOB_OVERHEAD_BYTES;
    workspace->spare_bytes += blob_size(blob);
    workspace->spares[workspace->spare_count++] = blob;
}

void *workspace_push(struct workspace *workspace, size_t size_bytes, struct error *error)
{
    if (!workspace_has_room(workspace, size_bytes, error))
        return NULL;
    size_t start = workspace->stack_depth_bytes;
    size_t end = start + (size_bytes / CACHE_LINE_BYTES + 1) * CACHE_LINE_BYTES;
    char *memory;
    if (workspace->stack && end <= blob_size(workspace->stack)) {
        memory = workspace->stack + start;
    } else {
        /* The stack cannot move while it is in use. It grows once it is empty. */
        struct overflow *overflow =
            workspace_allocate(workspace, CACHE_LINE_BYTES + size_bytes, error);
        if (!overflow)
            return NULL;
        *overflow = (struct overflow){workspace->overflows, start};
        workspace->overflows = overflow;
        memory = (char *)overflow + CACHE_LINE_BYTES;
        if (end > workspace->stack_peak_bytes)
            workspace->stack_peak_bytes = end;
    }
    workspace->stack_depth_bytes = end;
    return memory;
}

void workspace_pop(struct workspace *workspace, size_t depth_bytes)
{
    workspace->stack_depth_bytes = depth_bytes;
    while (workspace->overflows && workspace->overflows->depth_bytes >= depth_bytes) {
        struct overflow *overflow = workspace->overflows;
        workspace->overflows = overflow->next;
        blob_release(overflow);
    }
    if (depth_bytes > 0 || workspace->stack_peak_bytes == 0)
        return;
    if (workspace->stack_peak_bytes <= (size_t)budget_process_room_bytes() / 2) {
        blob_release(workspace->stack);
        workspace->stack = blob_alloc(workspace->stack_peak_bytes);
    }
    workspace->stack_peak_bytes = 0;
}

char *workspace_keep(struct workspace *workspace, size_t size_bytes, struct error *error)
{
    struct shelf **link = &workspace->shelves, *shelf = *link;
    if (!shelf || size_bytes > blob_size(shelf) - shelf->used_bytes) {
        /* A long string has a shelf of its own, and leaves the present one in front. */
        bool is_long = size_bytes > SHELF_BYTES / 4;
        link = shelf && is_long ? &shelf->next : link;
        if (!workspace_has_room(workspace, size_bytes, error))
            return NULL;
        shelf =
            workspace_take(workspace, is_long ? sizeof *shelf + size_bytes : SHELF_BYTES, error);
        if (!shelf)
            return NULL;
        *shelf = (struct shelf){*link, sizeof *shelf};
        *link = shelf;
    }
    shelf->used_bytes += size_bytes;
    return (char *)shelf + shelf->used_bytes - size_bytes;
}

void workspace_forget(struct workspace *workspace)
{
    while (workspace->shelves) {
        struct shelf *shelf = workspace->shelves;
        workspace->shelves = shelf->next;
        workspace_drop(workspace, shelf);
    }
}

void workspace_free(struct workspace *workspace)
{
    workspace_forget(workspace);
    workspace->stack_peak_bytes = 0;
    workspace_pop(workspace, 0);
    workspace_shed(workspace);
    *workspace = (struct workspace){0};
}
