#include "server/processing/findings/classes.h"

#include <inttypes.h>

bool classes_check_block(struct config_value block, struct error *error)
{
    return classifier_read(block, &(struct classifier){0}, error);
}

bool classes_bind(struct classifier *classes, struct config_value block,
                  const struct binding *binding)
{
    block = config_get(config_root(block.config), "classify");
    if (!classifier_read(block, classes, binding->error))
        return false;
    classes->labels = *binding->labels;
    classes->output = NO_NAME;
    return config_choice(config_get(block, "output"), binding->pipeline->outputs.items,
                         &classes->output, binding->error);
}

int64_t classes_named(const struct classifier *classes)
{
    return classes->labels.count ? classes->labels.count + max_i64(classes->label_offset, 0) : 0;
}

bool classes_check(const struct classifier *classes, int64_t class_count, const struct port *output,
                   struct error *error)
{
    int64_t named = classes_named(classes);
    if (named == 0 || named == class_count ||
        (named < class_count && classes->label_offset != NO_LABEL_OFFSET))
        return true;
    return error_fail(error, ERROR_INVALID,
                      "there are %d labels, but output '%s' has %" PRId64 " classes; %s",
                      classes->labels.count, output->name, class_count,
                      named > class_count
                          ? "is there a heading or a background class to delete?"
                          : "add the rest, or set classify.label_offset to the class of the first");
}

struct span class_name(const struct classifier *classes, int64_t class, struct arena *arena)
{
    int64_t index = class - max_i64(classes->label_offset, 0);
    bool has_label = index >= 0 && index < classes->labels.count && *classes->labels.items[index];
    const char *name =
        has_label ? classes->labels.items[index] : arena_printf(arena, "%" PRId64, class);
    return name ? span_of(name) : (struct span){NULL};
}
