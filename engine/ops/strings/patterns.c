/* Operators that match and replace regular expressions. */
#include "engine/ops/strings/patterns.h"

bool patterns_compile(struct builder *builder, struct node *node, const char *const *patterns,
                      int count, bool prefer_longest)
{
    struct arena *arena = builder->graph->arena;
    const struct regex **compiled = arena_new(arena, const struct regex *, count);
    for (int i = 0; i < count; i++) {
        char problem[160];
        void **held = arena_hold(arena, regex_free, 0);
        compiled[i] = *held = regex_compile(patterns[i], prefer_longest, problem, sizeof problem);
        if (!*held)
            return builder_fail(builder, "the pattern \"%s\" is not one of RE2's: %s",
                                string_shown(span_of(patterns[i])), string_shown(span_of(problem)));
        arena_hold(arena, regex_free, regex_size_bytes(*held)); /* only to be charged */
    }
    struct tensor addresses = {DTYPE_U8, *SHAPE(count, sizeof *compiled), compiled};
    attr_set(builder->graph, node, ATTR_TENSOR("compiled", &addresses));
    return true;
}

const struct regex *const *patterns_of(const struct node *node)
{
    return attr_find(node, "compiled")->tensor->data;
}

bool pattern_next(const struct call *call, const struct regex *regex, struct span text,
                  size_t start, struct span *groups, int group_count, bool *failed)
{
    *failed = *failed || !call_goes_on(call);
    if (*failed || start > text.size)
        return false;
    enum regex_result result = regex_search(regex, text, start, groups, group_count);
    *failed = result == REGEX_NO_MEMORY && !error_no_memory(call->error);
    return result == REGEX_MATCH;
}

/* ---- RegexFullMatch -------------------------------------------------------------------------- */

static bool import_pattern(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    return patterns_compile(builder, node, &(const char *){attr_string(node, "pattern")}, 1, false);
}

static bool match(const struct call *call, const void *regex, struct span x, void *y)
{
    enum regex_result result = regex_match_whole(regex, x);
    *(uint8_t *)y = result == REGEX_MATCH;
    return result != REGEX_NO_MEMORY || error_no_memory(call->error);
}

static bool run_match(const struct call *call)
{
    return strings_map(call, match, *patterns_of(call->node));
}

/* ---- RegexReplace ---------------------------------------------------------------------------- */

struct replacing {
    const struct regex *regex;
    const char *rewrite; /* in which \0 to \9 stand for groups, and \\ for \ */
    int group_count;
    bool is_global;
    struct text *result;
};

/* How many groups a rewrite needs, with the whole match; -1 if it has another escape. */
static int count_groups(const char *rewrite)
{
    int count = 1;
    for (const char *c = rewrite; (c = strchr(c, '\\')); c += 2) {
        if (isdigit((unsigned char)c[1]))
            count = (int)max_i64(count, c[1] - '0' + 1);
        else if (c[1] != '\\')
            return -1;
    }
    return count;
}

static bool import_replace(struct builder *builder, struct node *node, struct value **results)
{
    if (!import_pattern(builder, node, results))
        return false;
    int count = count_groups(attr_string(node, "rewrite"));
    return (count > 0 && count <= regex_group_count(*patterns_of(node)) + 1) ||
           builder_fail(builder,
                        "the rewrite \"%s\" names something that is no group of the pattern",
                        string_shown(span_of(attr_string(node, "rewrite"))));
}

static void rewrite(const struct replacing *replacing, const struct span *groups)
{
    for (const char *c = replacing->rewrite; *c; c++) {
        bool is_group = *c == '\\' && *++c != '\\';
        struct span piece = is_group ? groups[*c - '0'] : (struct span){c, 1};
        text_append(replacing->result, piece.data, piece.size);
    }
}

static bool replace(const struct call *call, const void *context, struct span x, void *y)
{
    const struct replacing *r = context;
    struct span groups[REGEX_MAX_GROUPS];
    size_t start = 0, copied = 0;
    bool failed = false, has_matched = false;
    r->result->length = 0;
    while ((r->is_global || !has_matched) && !r->result->failed &&
           pattern_next(call, r->regex, x, start, groups, r->group_count, &failed)) {
        size_t begin = groups->data - x.data;
        /* An empty match right after another does not count. */
        if (has_matched && groups->size == 0 && begin == copied) {
            int32_t character = NO_CHARACTER;
            size_t size = begin < x.size ? string_next(span_after(x, begin), &character) : 1;
            start = begin + (character == NO_CHARACTER ? 1 : size);
            continue;
        }
        text_append(r->result, x.data + copied, begin - copied);
        rewrite(r, groups);
        start = copied = begin + groups->size;
        has_matched = true;
    }
    *(struct span *)y = x;
    if (failed || !has_matched)
        return !failed;
    text_append(r->result, x.data + copied, x.size - copied);
    return r->result->failed
               ? error_no_memory(call->error)
               : string_keep(call, (struct span){r->result->data, r->result->length}, y);
}

static bool run_replace(const struct call *call)
{
    const struct node *node = call->node;
    const char *words = attr_string(node, "rewrite");
    struct text result = {0};
    bool ok = strings_map(call, replace,
                          &(struct replacing){*patterns_of(node), words, count_groups(words),
                                              attr_int(node, "global"), &result});
    text_free(&result);
    return ok;
}

const struct op patterns_ops[] = {
    {"RegexFullMatch", "s -> b", .attributes = "pattern:s ~compiled:t", .flags = OP_ELEMENTWISE,
     .import = import_pattern, .run = run_match},
    {"RegexReplace", "s -> s", .attributes = "pattern:s! rewrite:s! global:i=1 ~compiled:t",
     .flags = MAPS | OP_MAKES_STRINGS, .import = import_replace, .run = run_replace},
    {0},
};
