#include "engine/passes/passes.h"

#include "engine/graph/infer.h"
#include "engine/graph/verify.h"

#include <string.h>

static const struct pass {
    const char *name;
    enum pass_phase phase;
    void (*run)(struct builder *builder);
} passes[] = {
    {"widen_halves", PHASE_SIMPLIFY, widen_halves},         /* before anything is folded */
    {"share_duplicates", PHASE_SIMPLIFY, share_duplicates}, /* or a shared weight is folded twice */
    {"lower_qdq", PHASE_QDQ, lower_qdq},
    {"keep_low_bits", PHASE_SIMPLIFY, keep_low_bits},
    {"fold_constants", PHASE_SIMPLIFY, fold_constants},
    {"index_rows", PHASE_SIMPLIFY, index_rows},
    {"share_duplicates", PHASE_SIMPLIFY, share_duplicates},
    {"fuse_recurrences", PHASE_SIMPLIFY, fuse_recurrences},
    {"expand_low_bits", PHASE_GPU, expand_low_bits},
    {"use_unsigned", PHASE_CPU, use_unsigned},
    {"fuse_integers", PHASE_CPU, fuse_integers},
    {"fuse_patterns", PHASE_OPTIMIZE, fuse_patterns},
    {"fold_pads", PHASE_OPTIMIZE, fold_pads},
    {"fold_scales", PHASE_OPTIMIZE, fold_scales},
    {"split_conv_transpose", PHASE_OPTIMIZE, split_conv_transpose},
    {"channels_last", PHASE_OPTIMIZE, channels_last},
    {"fuse_attention", PHASE_OPTIMIZE, fuse_attention},
    {"simplify_transposes", PHASE_OPTIMIZE, simplify_transposes},
    {"share_duplicates", PHASE_OPTIMIZE, share_duplicates},
    {"join_projections", PHASE_GPU, join_projections},
    {"fold_constants", PHASE_OPTIMIZE, fold_constants},
    {"lift_maps", PHASE_OPTIMIZE, lift_maps},
    {"merge_branches", PHASE_OPTIMIZE, merge_branches},
    {"fold_scales", PHASE_OPTIMIZE, fold_scales},
    {"fold_pads", PHASE_OPTIMIZE, fold_pads},
    {"fuse_epilogues", PHASE_OPTIMIZE, fuse_epilogues},
    {"fuse_quantize", PHASE_CPU, fuse_quantize},
    {"use_int8", PHASE_INT8, use_int8},
    {"pack_texts", PHASE_TEXTS, pack_texts}, /* while every node has its rule for rows */
    {"fold_gates", PHASE_CPU, fold_gates},
    {"fuse_strips", PHASE_WIDE, fuse_wide_strips},
    {"fuse_strips", PHASE_CPU, fuse_strips},
    {"fuse_chains", PHASE_OPTIMIZE, fuse_chains},
    {"skip_padding", PHASE_GPU_TEXTS, skip_padding},
    {"use_bf16", PHASE_BF16, use_bf16},
    {"pair_products", PHASE_PAIRS, pair_products},
    {"share_duplicates", PHASE_FP16, share_duplicates},
    {"fold_constants", PHASE_FP16, fold_constants},
};

static bool is_word(const char *text, size_t length, const char *word)
{
    return length == strlen(word) && strncmp(text, word, length) == 0;
}

static bool read_disabled(const char *list, bool *disabled, struct error *error)
{
    while (list && *(list += strspn(list, ", "))) {
        size_t length = strcspn(list, ", ");
        bool known = false;
        for (int i = 0; i < COUNT_OF(passes); i++)
            if (is_word(list, length, passes[i].name) || is_word(list, length, "all"))
                known = disabled[i] = true;
        if (!known)
            return error_fail(error, ERROR_INVALID, "there is no pass named '%.*s'", (int)length,
                              list);
        list += length;
    }
    return true;
}

static bool run_pass(const struct pass *pass, struct graph *graph, struct error *error)
{
    struct builder builder = {graph, .error = error};
    pass->run(&builder);
    if (builder.failed)
        return false;
    graph_prune(graph);
    if (!graph_verify(graph, error)) {
        error->code = ERROR_SYSTEM;
        return error_wrap(error, "after the pass %s", pass->name);
    }
    for (struct graph *child = graph->first_child; child; child = child->next_sibling)
        if (!run_pass(pass, child, error))
            return false;
    return true;
}

bool passes_run(struct graph *graph, enum pass_phase phase, const char *disabled,
                struct error *error)
{
    bool is_disabled[COUNT_OF(passes)] = {0};
    if (!read_disabled(disabled, is_disabled, error))
        return false;
    graph_prune(graph);
    /* Inferring afresh lets the next pass see which dimensions of old and new values are equal. */
    for (int i = 0; i < COUNT_OF(passes); i++)
        if (passes[i].phase & phase && !is_disabled[i] &&
            (!run_pass(&passes[i], graph, error) || !infer_graph(graph, error)))
            return false;
    return true;
}
