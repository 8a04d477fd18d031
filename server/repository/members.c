/* Finds an ensemble's members in the catalog, and keeps the ensemble in step with them. */
#include "server/repository/catalog.h"

#include "server/repository/servable/ensemble.h"

#include <limits.h>
#include <stdio.h>

static const char *next_member(const struct entry *entry, const char *name)
{
    const struct text *names = &entry->members;
    name = name ? strchr(name, '\0') + 1 : text_string(names);
    return name < text_string(names) + names->length ? name : NULL;
}

static void note_member(struct entry *entry, const char *member)
{
    for (const char *name = NULL; (name = next_member(entry, name));)
        if (strcmp(name, member) == 0)
            return;
    text_append(&entry->members, member, strlen(member) + 1);
}

/* Whether `from` runs `to`, at any depth. If so, the error has the way there. */
static bool leads_to(struct repository *repository, struct entry *from, const struct entry *to,
                     struct error *error)
{
    if (from == to) {
        error_set(error, ERROR_INVALID, "'%s'", to->name);
        return true;
    }
    if (!from || from->search == repository->search_count)
        return false;
    from->search = repository->search_count;
    for (const char *name = NULL; (name = next_member(from, name));) {
        if (leads_to(repository, catalog_find(repository, name), to, error)) {
            struct error rest = *error;
            error_set(error, ERROR_INVALID, "'%s' runs %s", from->name, rest.message);
            return true;
        }
    }
    return false;
}

/* For the commands that open one model, the members lie beside it. */
static bool scan_member(struct repository *repository, struct scan *scan, const char *name,
                        struct error *error)
{
    if (!repository->is_lone)
        return repository_scan(repository, scan, NULL, name, error);
    char above[PATH_MAX];
    snprintf(above, sizeof above, "%s/..", repository->sources->items->path);
    struct source *source = arena_copy(
        &scan->arena, &(struct source){above, .kind = FOLDER_REPOSITORY}, sizeof *source);
    if (!source)
        return error_no_memory(error);
    struct sources sources = {.count = 1, .items = source};
    return scan_sources(
        scan, &(struct scan_options){&sources, repository->options.peer, .name = name}, error);
}

/* What comes of it is logged, and shows in the catalog. */
static void load_by_name(struct repository *repository, const char *name, enum update_kind kind)
{
    struct scan scan = {0};
    struct error unused;
    const struct model_source *source =
        scan_member(repository, &scan, name, &unused) ? scan_find(&scan, name) : NULL;
    struct entry *entry = source ? catalog_add(repository, source) : NULL;
    if (entry)
        entry_update(repository, entry, source, kind, &unused);
    arena_free(&scan.arena);
}

/* It is loaded inside its pipeline's load. The bound is for the stack; requests have their own. */
static bool load_member(struct repository *repository, const char *name, struct error *error)
{
    if (repository->member_depth == 4 * MAX_ENSEMBLE_DEPTH)
        return error_fail(error, ERROR_INVALID, "the pipelines lie more than %d deep",
                          MAX_ENSEMBLE_DEPTH);
    repository->member_depth++;
    load_by_name(repository, name, UPDATE_FIRST);
    repository->member_depth--;
    return true;
}

struct servable *members_find(const struct member_search *search, const char *name, int64_t version,
                              struct error *error)
{
    struct repository *repository = search->repository;
    struct entry *entry = catalog_find(repository, name);
    note_member(search->entry, name);
    repository->search_count++;
    if (leads_to(repository, entry, search->entry, error)) {
        struct error way = *error;
        error_set(error, ERROR_INVALID, "the pipelines make a cycle: '%s' runs %s",
                  search->entry->name, way.message);
        return NULL;
    }
    bool is_unasked = !entry || entry->state == ENTRY_UNLOADED;
    if (search->may_load && (!entry || entry->state != ENTRY_UPDATED) &&
        !load_member(repository, name, error))
        return NULL;
    if ((entry = catalog_find(repository, name)))
        entry->is_only_a_member |= is_unasked;
    if (!entry || entry->state == ENTRY_GONE) {
        error_set(error, ERROR_NOT_FOUND, "member '%s' is not among the models%s", name,
                  repository->sources->count == 1 &&
                          repository->sources->items->kind == FOLDER_MODEL && !repository->is_lone
                      ? "; serve the folder that holds both it and the pipeline"
                      : "");
        return NULL;
    }
    struct servable *servable = repository_acquire(repository, name, version, NULL, error);
    if (!servable)
        error_prefix(error, "member '%s'", name);
    return servable;
}

static uint64_t stamp_members(const struct repository *repository, const struct entry *entry)
{
    uint64_t stamp = 0;
    for (const char *name = NULL; (name = next_member(entry, name));) {
        const struct entry *member = catalog_find(repository, name);
        stamp = fingerprint_mix(stamp, member ? member->state : ENTRY_GONE);
        for (int i = 0; member && i < member->lineup.slot_count; i++) {
            const struct slot *slot = &member->lineup.slots[i];
            if (slot->servable)
                stamp = fingerprint_mix(stamp, slot->loaded.all + member->members_stamp);
        }
    }
    return stamp;
}

void members_settle(const struct repository *repository, struct entry *entry)
{
    for (int i = 0; i < entry->lineup.slot_count; i++) {
        const struct servable *servable = entry->lineup.slots[i].servable;
        const struct ensemble *ensemble = servable ? servable->signatures->ensemble : NULL;
        for (int m = 0; ensemble && m < ensemble->member_count; m++)
            note_member(entry, ensemble->members[m].model);
    }
    entry->members_stamp = stamp_members(repository, entry);
}

static bool is_needed(const struct repository *repository, const char *member)
{
    for (int i = 0; i < repository->entry_count; i++) {
        const struct entry *entry = repository->entries[i];
        for (const char *name = NULL;
             entry->state == ENTRY_UPDATED && (name = next_member(entry, name));)
            if (strcmp(name, member) == 0)
                return true;
    }
    return false;
}

bool members_unload(struct repository *repository, const struct entry *entry, struct error *error)
{
    for (const char *name = NULL; (name = next_member(entry, name));) {
        struct entry *member = catalog_find(repository, name);
        if (member && member->state == ENTRY_UPDATED && member->is_only_a_member &&
            !is_needed(repository, name) &&
            !(entry_unload(repository, member, ENTRY_UNLOADED, error) &&
              members_unload(repository, member, error)))
            return false;
    }
    return true;
}

void members_follow(struct repository *repository)
{
    bool has_changed = true;
    for (int depth = 0; has_changed && depth < MAX_ENSEMBLE_DEPTH; depth++) {
        has_changed = false;
        for (int i = 0; i < repository->entry_count && !repository->is_stopping; i++) {
            const struct entry *entry = repository->entries[i];
            if (entry->state != ENTRY_UPDATED ||
                entry->members_stamp == stamp_members(repository, entry))
                continue;
            load_by_name(repository, entry->name, UPDATE_WATCHED);
            has_changed = true;
        }
    }
}
