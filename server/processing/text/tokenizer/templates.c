/* Reads the post-processor of tokenizer.json: the tokens around texts, and the trim of offsets. */
#include "server/processing/text/tokenizer/loader.h"

enum { MAX_TEMPLATE_ITEMS = 64, MAX_TYPE = 255 };

static void set_template(struct loader *loader, bool is_pair, const struct template_item *items,
                         int count)
{
    loader->tokenizer->templates[is_pair] = (struct template){
        count, count - 1 - is_pair, arena_copy(loader->arena, items, count * sizeof *items)};
}

void set_bare_templates(struct loader *loader)
{
    struct template_item items[] = {{.text = 0}, {.text = 1, .type = 1}};
    set_template(loader, false, items, 1);
    set_template(loader, true, items, 2);
}

void set_usual_templates(struct loader *loader, int32_t first_id, int32_t separator_id,
                         bool is_bert)
{
    struct template_item first = {ABSENT, first_id}, separator = {ABSENT, separator_id};
    struct template_item bert[] = {
        first, {.text = 0}, separator, {.text = 1, .type = 1}, {ABSENT, separator_id, 1}};
    struct template_item roberta[] = {first,     {.text = 0}, separator,
                                      separator, {.text = 1}, separator};
    set_template(loader, false, bert, 3);
    set_template(loader, true, is_bert ? bert : roberta,
                 is_bert ? COUNT_OF(bert) : COUNT_OF(roberta));
}

static bool read_id(struct loader *loader, struct config_value value, int32_t *id)
{
    return value.json ? config_int(value, 0, MAX_TOKEN_ID, id, loader->error)
                      : config_fail(value, loader->error, "it is missing");
}

static bool read_usual(struct loader *loader, struct config_value value, bool is_bert)
{
    int32_t first_id, separator_id;
    if (!read_id(loader, config_at(config_get(value, "cls"), 1), &first_id) ||
        !read_id(loader, config_at(config_get(value, "sep"), 1), &separator_id))
        return false;
    set_usual_templates(loader, first_id, separator_id, is_bert);
    return true;
}

static bool read_trimming(struct loader *loader, struct config_value value)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    tokenizer->trims_offsets = tokenizer->keeps_first_space = true;
    return config_bool(config_get(value, "trim_offsets"), &tokenizer->trims_offsets,
                       loader->error) &&
           config_bool(config_get(value, "add_prefix_space"), &tokenizer->keeps_first_space,
                       loader->error);
}

/* ---- TemplateProcessing ---------------------------------------------------------------------- */

struct draft {
    struct template_item items[MAX_TEMPLATE_ITEMS];
    int count, text_counts[2];
};

static bool add_item(struct loader *loader, struct config_value value, struct draft *draft,
                     struct template_item item)
{
    if (draft->count == MAX_TEMPLATE_ITEMS)
        return config_fail(value, loader->error, "it has over %d tokens", MAX_TEMPLATE_ITEMS);
    draft->items[draft->count++] = item;
    return true;
}

static bool read_item(struct loader *loader, struct config_value value,
                      struct config_value specials, struct draft *draft)
{
    struct config_value text = config_get(value, "Sequence");
    struct config_value inner = text.json ? text : config_get(value, "SpecialToken");
    struct template_item item = {.text = ABSENT};
    struct span name;
    if (!loader_string(loader, config_get(inner, "id"), &name) ||
        !config_int(config_get(inner, "type_id"), 0, MAX_TYPE, &item.type, loader->error))
        return false;
    if (text.json) {
        if (!config_choice(config_get(inner, "id"), CONFIG_NAMES("A", "B"), &item.text,
                           loader->error))
            return false;
        draft->text_counts[item.text]++;
        return add_item(loader, value, draft, item);
    }
    struct config_value ids = config_get(config_get(specials, name.data), "ids");
    int count = 1;
    if (!config_list(ids, 0, MAX_TEMPLATE_ITEMS, &count, loader->error))
        return false;
    for (int i = 0; i < count; i++)
        if (!read_id(loader, config_at(ids, i), &item.id) || !add_item(loader, value, draft, item))
            return false;
    return true;
}

static bool read_template(struct loader *loader, struct config_value processor, bool is_pair)
{
    struct config_value list = config_get(processor, is_pair ? "pair" : "single");
    struct draft draft = {0};
    int count = 0;
    if (!config_list(list, 1, MAX_TEMPLATE_ITEMS, &count, loader->error))
        return false;
    for (int i = 0; i < count; i++)
        if (!read_item(loader, config_at(list, i), config_get(processor, "special_tokens"), &draft))
            return false;
    if (draft.text_counts[0] != 1 || draft.text_counts[1] != is_pair)
        return config_fail(list, loader->error, "it must hold %s once", is_pair ? "A and B" : "A");
    set_template(loader, is_pair, draft.items, draft.count);
    return true;
}

/* ---- Any ------------------------------------------------------------------------------------- */

static bool read_sequence(struct loader *loader, struct config_value list)
{
    int count = 0;
    if (!config_list(list, 0, MAX_RULES, &count, loader->error))
        return false;
    for (int i = 0; i < count; i++)
        if (!read_post_processor(loader, config_at(list, i)))
            return false;
    return true;
}

bool read_post_processor(struct loader *loader, struct config_value value)
{
    struct span type;
    if (!value.json)
        return true;
    if (!config_object(value, NULL, loader->error) ||
        !loader_string(loader, config_get(value, "type"), &type))
        return false;
    if (span_is(type, "Sequence"))
        return read_sequence(loader, config_get(value, "processors"));
    if (span_is(type, "ByteLevel"))
        return read_trimming(loader, value);
    if (loader->tokenizer->templates->special_count)
        return config_fail(value, loader->error, "a second template is not built");
    if (span_is(type, "TemplateProcessing"))
        return read_template(loader, value, false) && read_template(loader, value, true);
    if (span_is(type, "BertProcessing"))
        return read_usual(loader, value, true);
    if (span_is(type, "RobertaProcessing"))
        return read_usual(loader, value, false) && read_trimming(loader, value);
    return loader_refuse(
        loader, config_get(value, "type"),
        "Sequence, TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
}
