/* The load of one version of one model, for the commands that serve nothing. */
#include "server/repository/catalog.h"

/* The one that most requests would reach, or NULL. */
static const struct manifest *find_main_version(const struct model_source *source,
                                                const struct model_config *config,
                                                struct error *error)
{
    const struct traffic *traffic = &config->policy.traffic;
    for (int i = 0; i < source->version_count; i++) {
        int64_t version = source->versions[i].version;
        if (traffic->count ? version == traffic_widest(traffic)
                           : policy_wants(&config->policy, version, 0))
            return &source->versions[i];
    }
    struct config_value root = config_root(&config->document);
    if (traffic->count)
        config_fail(config_get(root, "traffic"), error,
                    "the version with the widest share has no folder");
    else
        config_fail(config_get(root, "version_policy"), error,
                    "none of these versions has a folder");
    return NULL;
}

static struct servable *load_main_version(struct repository *repository,
                                          const struct model_source *source,
                                          const struct model_config *config,
                                          struct load_report *report, struct error *error)
{
    const struct manifest *version = find_main_version(source, config, error);
    if (!version)
        return NULL;
    struct entry *entry = catalog_add(repository, source);
    if (!entry) {
        error_no_memory(error);
        return NULL;
    }
    struct slot slot = {version->version};
    struct version_load load = {&repository->options,
                                source->name,
                                version,
                                report,
                                {members_find, repository, entry, .may_load = true}};
    slot.servable = version_load(&load, error);
    if (!slot.servable)
        return NULL;
    struct lineup lineup = {0};
    if (!repository_vet(repository, slot.servable, version, error) ||
        !(lineup_put(&lineup, &slot) || error_no_memory(error))) {
        servable_release(slot.servable);
        return NULL;
    }
    catalog_publish(repository, entry, &lineup, ENTRY_UPDATED);
    repository->is_ready = true;
    return slot.servable;
}

static struct servable *load_source(struct repository *repository,
                                    const struct model_source *source, struct load_report *report,
                                    struct error *error)
{
    struct model_config config = {0};
    struct servable *servable = source_read_config(&config, &repository->options, source, error)
                                    ? load_main_version(repository, source, &config, report, error)
                                    : NULL;
    model_config_free(&config);
    return servable;
}

/* `error` says why it failed with its config.pbtxt. */
static struct servable *load_plain(struct repository *repository, const struct model_source *source,
                                   struct load_report *report, const struct error *error)
{
    struct scan scan = {0};
    struct load_report second = {0};
    struct error unused = {0};
    const struct model_source *plain = repository_scan_plain(repository, &scan, source);
    struct servable *servable = plain ? load_source(repository, plain, &second, &unused) : NULL;
    if (servable) {
        text_free(&report->unsupported);
        text_printf(&report->warnings, WITHOUT_TRITON ": %s\n%s", error->message,
                    text_string(&second.warnings));
    }
    text_free(&second.warnings);
    text_free(&second.unsupported);
    arena_free(&scan.arena);
    return servable;
}

static bool check_one_model(const struct scan *scan, const char *path, struct error *error)
{
    if (scan->model_count == 0)
        return error_fail(error, ERROR_NOT_FOUND, "%s holds no model%s%s", path,
                          scan->notice_count ? "; " : "",
                          scan->notice_count ? scan->notices[0].text : "");
    return scan->model_count == 1 ||
           error_fail(error, ERROR_INVALID, "%s holds %d models; name one of them, such as %s",
                      path, scan->model_count, scan->models[0].path);
}

struct servable *repository_load_one(struct repository *repository, struct load_report *report,
                                     struct error *error)
{
    struct scan scan = {0};
    struct servable *servable = NULL;
    repository->is_lone = true;
    bool ok = repository_scan(repository, &scan, NULL, NULL, error);
    for (int i = 0; ok && i < scan.notice_count; i++)
        text_printf(&report->warnings, "%s\n", scan.notices[i].text);
    if (ok && check_one_model(&scan, repository->sources->title, error))
        servable = load_source(repository, scan.models, report, error)
                       ?: load_plain(repository, scan.models, report, error);
    arena_free(&scan.arena);
    return servable;
}
