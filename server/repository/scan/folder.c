#include "server/repository/scan/walk.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_VERSION_DIGITS = 18 };

/* False if it has gone since the folder was listed. */
static bool read_item(struct item *item, unsigned char type)
{
    struct stat status;
    if (type != DT_LNK && type != DT_UNKNOWN)
        item->is_folder = type == DT_DIR;
    else if (stat(item->path, &status) == 0)
        item->is_folder = S_ISDIR(status.st_mode);
    else
        item->error_number = errno;
    return item->error_number != ENOENT || lstat(item->path, &status) == 0;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->name, ((const struct item *)b)->name);
}

static struct folder unreadable(struct walk *walk, const char *path, const char *reason)
{
    return (struct folder){path,
                           arena_printf(&walk->scan->arena, "cannot read %s: %s", path, reason)};
}

struct folder folder_read(struct walk *walk, const char *path)
{
    struct arena *arena = &walk->scan->arena;
    struct folder folder = {path};
    if (!(walk->open_folder = opendir(path)))
        return unreadable(walk, path, strerror(errno));
    for (const struct dirent *entry; errno = 0, (entry = readdir(walk->open_folder));) {
        if (entry->d_name[0] == '.')
            continue;
        const char *item_path = arena_printf(arena, "%s/%s", path, entry->d_name);
        struct item item = {item_path + strlen(path) + 1, item_path};
        if (read_item(&item, entry->d_type)) {
            folder.items = arena_grow(arena, folder.items, folder.count, sizeof item);
            folder.items[folder.count++] = item;
        }
    }
    int number = errno;
    closedir(walk->open_folder);
    walk->open_folder = NULL;
    if (folder.count > 1)
        qsort(folder.items, folder.count, sizeof *folder.items, compare_items);
    return number ? unreadable(walk, path, strerror(number)) : folder;
}

struct folder folder_enter(struct walk *walk, const struct item *item)
{
    return item->error_number ? unreadable(walk, item->path, part_explain(item->error_number))
                              : huggingface_enter_cache(walk, folder_read(walk, item->path));
}

const struct item *folder_find(const struct folder *folder, const char *name)
{
    return folder->count ? bsearch(&(struct item){name}, folder->items, folder->count,
                                   sizeof *folder->items, compare_items)
                         : NULL;
}

struct part folder_part(struct walk *walk, const char *folder_path, const char *name)
{
    return part_find(arena_printf(&walk->scan->arena, "%s/%s", folder_path, name));
}

bool item_may_be_folder(const struct item *item)
{
    return item->is_folder || (item->error_number && !model_format_of(item->name));
}

bool name_is_version(const char *name)
{
    size_t digits = strspn(name, "0123456789");
    return digits > 0 && digits <= MAX_VERSION_DIGITS && !name[digits];
}

bool item_is_version(const struct item *item)
{
    return item_may_be_folder(item) && name_is_version(item->name);
}

bool name_is_like(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}
