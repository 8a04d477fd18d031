/* From the last states to the outputs. */
#include "engine/import/huggingface/architecture.h"

static struct value *pick(struct builder *builder, struct value *x, int axis, int index)
{
    return emit_gather(builder, x, emit_scalar(builder, DTYPE_I64, index), axis);
}

static struct value *over_tokens(struct builder *builder, const char *op, struct value *x)
{
    return emit_with(builder, op, ATTRS(ATTR_INT("keepdims", 0)), x, emit_int(builder, 1));
}

static struct value *mean_of_text(struct transformer *transformer, struct value *states)
{
    struct builder *builder = transformer->builder;
    struct value *mask =
        emit_unsqueeze(builder, emit_cast(builder, transformer->mask, DTYPE_F32), INTS(2));
    struct value *sum = over_tokens(builder, "ReduceSum", emit(builder, "Mul", states, mask));
    return emit(builder, "Div", sum, over_tokens(builder, "ReduceSum", mask));
}

static bool takes_mean(struct assembly *assembly)
{
    const char *pooling = key_string(assembly, "classifier_pooling", "cls");
    if (strcmp(pooling, "cls") != 0 && strcmp(pooling, "mean") != 0)
        key_refuse(assembly, "classifier_pooling");
    return strcmp(pooling, "mean") == 0;
}

static struct value *summarize(struct transformer *transformer, enum summary summary,
                               struct value *states)
{
    struct builder *builder = transformer->builder;
    builder->name = "pooling";
    if (summary == SUMMARY_NONE)
        return states;
    if (summary == SUMMARY_BY_KEY && takes_mean(transformer->assembly))
        return mean_of_text(transformer, states);
    struct value *first = pick(builder, states, 1, 0);
    if (summary != SUMMARY_FIRST_AND_MEAN)
        return first;
    struct value *patches =
        emit_slice(builder, states, 1, emit_int(builder, 1 + transformer->register_count),
                   emit_int(builder, INT32_MAX));
    return emit_concat(builder, 1, VALUES(first, over_tokens(builder, "ReduceMean", patches)));
}

static struct value *classify(struct transformer *transformer, const struct classifier *classifier,
                              struct value *states, int64_t labels)
{
    struct assembly *assembly = transformer->assembly;
    struct value *x = summarize(transformer, classifier->summary, states);
    if (classifier->dense.name) {
        x = layer_linear(assembly, &classifier->dense, x, transformer->width);
        x = layer_activation(assembly, classifier->activation_key, classifier->activation, x);
        x = layer_norm(assembly, &transformer->architecture->norm, classifier->norm, x);
    }
    return layer_linear(assembly, &(struct linear){classifier->name}, x, labels);
}

/* A picture's vector is DINOv2's class token, or that through ViT's pooler if it was saved. */
static void add_pooler_output(struct transformer *transformer, struct value *states)
{
    struct assembly *assembly = transformer->assembly;
    bool has_pooler = layer_find(assembly, "pooler.dense", "weight");
    if (!has_pooler && transformer->architecture->embedding->kind == EMBED_PATCHES)
        return;
    struct value *x = summarize(transformer, SUMMARY_FIRST, states);
    if (has_pooler) {
        x = layer_linear(assembly, &(struct linear){"pooler.dense"}, x, ANY_SIZE);
        x = layer_activation(assembly, "pooler_act", "tanh", x);
    }
    assembly_output(assembly, "pooler_output", x);
}

void conclude(struct transformer *transformer, struct value *states)
{
    struct assembly *assembly = transformer->assembly;
    const struct classifier *classifier = transformer->architecture->heads[assembly->head];
    if (assembly->head == HEAD_NONE) {
        assembly_output(assembly, "last_hidden_state", states);
        if (!transformer->mask)
            add_pooler_output(transformer, states);
    } else if (assembly->head == HEAD_SPAN) {
        struct value *logits = classify(transformer, classifier, states, 2);
        assembly_output(assembly, "start_logits", pick(transformer->builder, logits, 2, 0));
        assembly_output(assembly, "end_logits", pick(transformer->builder, logits, 2, 1));
    } else {
        assembly_output(assembly, "logits", classify(transformer, classifier, states, ANY_SIZE));
    }
}
