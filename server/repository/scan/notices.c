/* Names whatever someone may have meant to be used, and is not. */
#include "server/repository/scan/walk.h"

#include "server/common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *pattern;
    const char *rival; /* a file that shows the user to know better, or NULL */
    const char *reason;
} UNREAD[] = {
    {"config.@(pbtext|pbxt|ptxt|pb.txt|prototxt|txtpb|pbtxt.txt|pbtxt)", TRITON_FILE,
     "Triton's config must be named " TRITON_FILE},
    {"sentence_!(bert)_config.json", SENTENCE_LIMITS_FILE, "rename it to " SENTENCE_LIMITS_FILE},
    {"adapter_config.json", NULL, "an adapter has no effect until it is merged into the weights"},
    {"@(conf|config|configs|cofig|confg|conifg|configuration|inferd|model[-_.]config)?( )"
     "?(.@(json|jsn|jsonc|json5|js|yaml|yml|toml|txt))?(.@(txt|json))?( )",
     CONFIG_FILE, "a config must be JSON, and be named " CONFIG_FILE},
    {"@(?(*[-_.])@(label|lable|class|synset)?(s|es)?([-_]@(names|map|words|index))?( )"
     "?(.@(txt|text|csv|json|pbtxt))?(.txt)?( )|*.names)",
     LABELS_FILE, "labels must be one to a line, in a file named " LABELS_FILE},
    {"check?(s)?( ).@(jsonl|json|ndjson|jsonlines)?(.txt)?( )", CHECKS_FILE,
     "checks must be in a file named " CHECKS_FILE},
};

void notice_add(struct walk *walk, const char *format, ...)
{
    struct scan *scan = walk->scan;
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    scan->notices =
        arena_grow(&scan->arena, scan->notices, scan->notice_count, sizeof *scan->notices);
    scan->notices[scan->notice_count++].text = arena_printf(&scan->arena, "%s", text);
}

static bool is_config_or_labels(const struct item *item)
{
    return strcmp(item->name, CONFIG_FILE) == 0 || strcmp(item->name, LABELS_FILE) == 0 ||
           strcmp(item->name, CHECKS_FILE) == 0;
}

static bool is_read_in_a_folder(const struct item *item)
{
    return is_config_or_labels(item) || is_companion(item) || strcmp(item->name, TRITON_FILE) == 0;
}

static void notice_if_unread(struct walk *walk, const struct folder *folder,
                             const struct item *item)
{
    if (item->is_folder || is_model_file(item) || is_config_or_labels(item) ||
        triton_files_name(walk, item->name))
        return;
    for (int i = 0; i < COUNT_OF(UNREAD); i++)
        if (name_is_like(item->name, UNREAD[i].pattern) &&
            !(UNREAD[i].rival && folder_part(walk, folder->path, UNREAD[i].rival).presence))
            notice_add(walk, "%s is not read: %s", item->path, UNREAD[i].reason);
}

static void notice_stray_folder(struct walk *walk, const struct item *item)
{
    struct folder inner = folder_enter(walk, item);
    if (layout_holds_model(walk, &inner))
        notice_add(walk,
                   "%s is skipped: it holds a model, but lies in another's folder and is not named "
                   "by a number; rename it to a version, such as 1, or serve it by its own path",
                   item->path);
}

void notice_in_model(struct walk *walk, const struct folder *folder, const struct item *used,
                     bool has_versions)
{
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        bool is_weights = is_model_file(item) || is_checkpoint(item);
        if (item == used && item->is_folder)
            continue;
        if (item->is_folder &&
            !(has_versions ? item_is_version(item) : huggingface_is_part(walk, folder, item)))
            notice_stray_folder(walk, item);
        else if (is_companion(item) && has_versions)
            notice_add(walk,
                       "%s is not read, as it must lie beside the weights; copy it into each "
                       "numbered folder",
                       item->path);
        else if (is_weights && has_versions)
            notice_add(walk,
                       "%s is ignored, as its model has numbered folders; move it into a "
                       "numbered folder of its own",
                       item->path);
        else if (is_model_file(item) && used && item != used && !triton_named_file(&walk->triton))
            notice_add(walk, "%s is skipped, as %s is the model; give it a folder of its own",
                       item->path, used->name);
        notice_if_unread(walk, folder, item);
    }
}

void notice_in_repository(struct walk *walk, const struct folder *folder)
{
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (is_read_in_a_folder(item))
            notice_add(walk,
                       "%s is not read, as it is in no model's folder; put it and its model in a "
                       "folder of their own",
                       item->path);
        else if (!item->is_folder && advice_on_file(item))
            notice_add(walk, "%s is skipped: %s", item->path, advice_on_file(item));
        else if (is_other_model_file(item))
            notice_add(walk,
                       "%s is skipped: only files that end in %s, and frozen graphs, are models by "
                       "themselves",
                       item->path, model_main_format()->suffix);
        notice_if_unread(walk, folder, item);
    }
}

void notice_in_cache(struct walk *walk, const struct folder *entry)
{
    for (int i = 0; i < entry->count; i++)
        if (is_config_or_labels(&entry->items[i]))
            notice_add(walk, "%s is not read, as the model of a cache entry is its snapshot",
                       entry->items[i].path);
}

void notice_beside_file(struct walk *walk, const struct folder *folder)
{
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (is_read_in_a_folder(item))
            notice_add(walk,
                       "%s is not read, as the path is that of a file; to use it, give the path of "
                       "the model's folder",
                       item->path);
        notice_if_unread(walk, folder, item);
    }
}

void notice_beside_variant(struct walk *walk, const struct folder *folder,
                           const struct folder *home)
{
    for (int i = 0; i < folder->count; i++) {
        const struct item *item = &folder->items[i];
        if (is_read_in_a_folder(item) && !folder_find(home, item->name))
            notice_add(walk, "%s is not read; move it beside the model's " CONFIG_FILE ", in %s",
                       item->path, home->path);
        notice_if_unread(walk, folder, item);
    }
}

void notice_above(struct walk *walk, const char *folder_path)
{
    const char *const names[] = {"../" CONFIG_FILE, "../" LABELS_FILE, "../" TRITON_FILE};
    for (int i = 0; i < COUNT_OF(names); i++) {
        struct part part = folder_part(walk, folder_path, names[i]);
        if (part.presence == PART_PRESENT)
            notice_add(walk,
                       "%s is not read, as the path leads past it; to use it, give the "
                       "path of the model's folder",
                       part.path);
    }
}

void scan_log_notices(const struct scan *scan)
{
    for (int i = 0; i < scan->notice_count; i++)
        if (scan->notices[i].is_due)
            log_printf(LOG_WARNING, "%s", scan->notices[i].text);
}

static int compare_notices(const void *a, const void *b)
{
    return strcmp(((const struct notice *)a)->text, ((const struct notice *)b)->text);
}

void notices_finish(struct walk *walk)
{
    struct scan *scan = walk->scan;
    const struct scan *before = walk->options->before;
    int count = scan->notice_count;
    if (count > 1)
        qsort(scan->notices, count, sizeof *scan->notices, compare_notices);
    scan->notice_count = 0;
    for (int i = 0; i < count; i++) {
        if (i + 1 < count && compare_notices(&scan->notices[i], &scan->notices[i + 1]) == 0)
            continue;
        struct notice *notice = &scan->notices[scan->notice_count++];
        *notice = scan->notices[i];
        const struct notice *old = before && before->notice_count
                                       ? bsearch(notice, before->notices, before->notice_count,
                                                 sizeof *notice, compare_notices)
                                       : NULL;
        notice->was_due = !before || old;
        notice->is_due = !before || (old && !old->was_due);
    }
}
