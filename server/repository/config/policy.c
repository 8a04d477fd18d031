#include "server/repository/config/policy.h"

#include "server/common/log.h"
#include "server/repository/scan/scan.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

enum { MAX_SPECIFIC_VERSIONS = 1024 };

static int compare_versions(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

int version_label_compare(const void *a, const void *b)
{
    return strcmp(((const struct version_label *)a)->name, ((const struct version_label *)b)->name);
}

static bool read_versions(struct config_value block, struct policy *policy, struct arena *arena,
                          struct error *error)
{
    struct config_value specific = config_get(block, "specific");
    int unused;
    policy->latest_count = json_is_string(block.json) ? INT_MAX : specific.json ? 0 : 1;
    if (json_is_string(block.json))
        return config_choice(block, CONFIG_NAMES("all"), &unused, error);
    if (!config_object(block, CONFIG_NAMES("latest", "specific"), error) ||
        !config_int(config_get(block, "latest"), 1, INT_MAX, &policy->latest_count, error) ||
        !config_list(specific, 1, MAX_SPECIFIC_VERSIONS, &policy->specific_count, error))
        return false;
    if (!(policy->specific = arena_new(arena, int64_t, policy->specific_count)))
        return error_no_memory(error);
    for (int i = 0; i < policy->specific_count; i++)
        if (!config_int64(config_at(specific, i), 0, INT64_MAX, &policy->specific[i], error))
            return false;
    qsort(policy->specific, policy->specific_count, sizeof *policy->specific, compare_versions);
    return true;
}

static bool read_version_labels(struct config_value labels, struct policy *policy,
                                struct arena *arena, struct error *error)
{
    if (!config_object(labels, NULL, error))
        return false;
    policy->labels = arena_new(arena, struct version_label, json_object_size(labels.json));
    policy->labelled = arena_new(arena, int64_t, json_object_size(labels.json));
    if (!policy->labels || !policy->labelled)
        return error_no_memory(error);
    const char *name;
    json_t *member;
    json_object_foreach(labels.json, name, member) {
        struct config_value value = config_get(labels, name);
        if (!*name || strpbrk(name, "/:"))
            return config_fail(value, error, "a label must not be empty, or hold '/' or ':'");
        struct version_label *label = &policy->labels[policy->label_count];
        label->name = name;
        if (!config_int64(value, 0, INT64_MAX, &label->version, error))
            return false;
        policy->labelled[policy->label_count++] = label->version;
    }
    qsort(policy->labels, policy->label_count, sizeof *policy->labels, version_label_compare);
    qsort(policy->labelled, policy->label_count, sizeof *policy->labelled, compare_versions);
    return true;
}

bool policy_read(struct policy *policy, struct config_value root, struct arena *arena,
                 struct error *error)
{
    struct config_value labels = config_get(root, "version_labels");
    return read_versions(config_get(root, "version_policy"), policy, arena, error) &&
           read_version_labels(labels, policy, arena, error) &&
           traffic_read(&policy->traffic, config_get(root, "traffic"), labels, arena, error);
}

bool policy_names(const struct policy *policy, int64_t version)
{
    return traffic_names(&policy->traffic, version) ||
           bsearch(&version, policy->specific, policy->specific_count, sizeof version,
                   compare_versions) ||
           bsearch(&version, policy->labelled, policy->label_count, sizeof version,
                   compare_versions);
}

bool policy_wants(const struct policy *policy, int64_t version, int higher_count)
{
    return higher_count < policy->latest_count || policy_names(policy, version);
}

/* ---- Versions that have no folder ------------------------------------------------------------ */

static bool has_folder(const struct model_source *source, int64_t version)
{
    for (int i = 0; i < source->version_count; i++)
        if (source->versions[i].version == version)
            return true;
    return false;
}

static void warn(struct config_value value, const char *what, int64_t version)
{
    struct error line;
    config_fail(value, &line, "version %" PRId64 " %s", version, what);
    log_printf(LOG_WARNING, "%s", line.message);
}

/* Both servers serve those that are there. */
static void drop_missing(struct policy *policy, struct config_value root,
                         const struct model_source *source)
{
    int count = 0;
    for (int i = 0; i < policy->specific_count; i++)
        count += has_folder(source, policy->specific[i]);
    if (count == 0)
        return;
    count = 0;
    for (int i = 0; i < policy->specific_count; i++) {
        if (has_folder(source, policy->specific[i]))
            policy->specific[count++] = policy->specific[i];
        else
            warn(config_get(root, "version_policy"), "has no folder, so it is not served",
                 policy->specific[i]);
    }
    policy->specific_count = count;
}

/*
 * A label of ours has its version served. One of TensorFlow Serving's does not, so it must not
 * bring in a version that would take the requests which name none.
 */
static bool drop_early_labels(struct policy *policy, struct config_value root,
                              const struct model_source *source, bool allows_them,
                              struct error *error)
{
    int64_t highest = policy->specific_count ? policy->specific[policy->specific_count - 1]
                                             : source_highest_version(source);
    struct config_value labels = config_get(root, "version_labels");
    int count = 0, labelled_count = 0;
    for (int i = 0; i < policy->label_count; i++) {
        struct version_label label = policy->labels[i];
        if (policy->labelled[i] <= highest && has_folder(source, policy->labelled[i]))
            policy->labelled[labelled_count++] = policy->labelled[i];
        if (label.version <= highest && has_folder(source, label.version))
            policy->labels[count++] = label;
        else if (allows_them)
            warn(config_get(labels, label.name), "is not served, so the label waits for it",
                 label.version);
        else
            return config_fail(config_get(labels, label.name), error,
                               "version %" PRId64 " is not served; to let a label wait for its "
                               "version, give --allow_version_labels_for_unavailable_models",
                               label.version);
    }
    policy->label_count = count;
    return true;
}

bool policy_fit(struct policy *policy, struct config_value root, const struct model_source *source,
                const struct peer_settings *peer, struct error *error)
{
    if (policy->is_from_peer)
        drop_missing(policy, root, source);
    return !policy->has_peer_labels ||
           drop_early_labels(policy, root, source, peer->allows_early_labels, error);
}
