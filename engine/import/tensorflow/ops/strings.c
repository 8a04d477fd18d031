/* Tables, and operators that treat each string by itself. */
#include "engine/import/tensorflow/ops/rows.h"
#include "engine/ops/strings/lookup.h"

/* ---- Tables ---------------------------------------------------------------------------------- */

static bool lower_find(struct tf_node *node)
{
    struct builder *builder = node->builder;
    const struct tf_table *table = node->tables[0];
    struct value *places =
        emit_with(builder, "Find", ATTRS(ATTR_STRING("repeats", "last")), node->in[1], table->keys);
    node->out[0] = emit_found(builder, places, table->values, node->in[2]);
    return true;
}

/* A key that comes twice counts once. */
static bool lower_size(struct tf_node *node)
{
    const struct tensor *keys = &node->tables[0]->keys->tensor;
    const struct tensor *slots = &emit_slots(node->builder, keys, false)->tensor;
    int64_t count = 0;
    for (int64_t i = 0; i < tensor_count(slots); i++)
        count += tensor_get_int(slots, i) != 0;
    node->out[0] = emit_scalar(node->builder, DTYPE_I64, (double)count);
    return true;
}

/* ---- Hashes and numerals --------------------------------------------------------------------- */

static bool lower_hash(struct tf_node *node)
{
    const Tf__AttrList *key = tf_list(node, "key");
    struct value *hash = emit_with(
        node->builder, "Hash",
        ATTRS(ATTR_STRING("kind", node->op->onto), ATTR_INTS("key", key->i, (int)key->n_i)),
        node->in[0]);
    node->out[0] = emit_with(node->builder, "Bucket",
                             ATTRS(ATTR_INT("count", tf_int(node, "num_buckets", 0))), hash);
    return true;
}

static bool lower_as_string(struct tf_node *node)
{
    int64_t width = max_i64(tf_int(node, "width", -1), 0);
    bool is_string = node->in[0]->tensor.dtype == DTYPE_BYTES;
    if (is_string && width > 0)
        return builder_refuse(node->builder, "a width is supported only for numbers");
    const char *conversion = tf_bool(node, "shortest", false)     ? "g"
                             : tf_bool(node, "scientific", false) ? "e"
                                                                  : "f";
    const struct attr *attrs = ATTRS(
        ATTR_STRING("conversion", conversion), ATTR_STRING("flag", tf_string(node, "fill", "")),
        ATTR_INT("width", width), ATTR_INT("precision", tf_int(node, "precision", -1)));
    node->out[0] = is_string ? node->in[0] : emit_with(node->builder, "Format", attrs, node->in[0]);
    return true;
}

static bool lower_to_number(struct tf_node *node)
{
    node->out[0] =
        emit_with(node->builder, "ParseNumber",
                  ATTRS(ATTR_INT("to", tf_type(node, "out_type", DTYPE_F32))), node->in[0]);
    return true;
}

/* ---- Text ------------------------------------------------------------------------------------ */

static bool lower_case(struct tf_node *node)
{
    const char *encoding = tf_string(node, "encoding", "");
    if (*encoding && strcmp(encoding, "utf-8") != 0)
        return builder_fail(node->builder, "the encoding must be empty, or utf-8");
    node->out[0] =
        emit_with(node->builder, node->op->onto,
                  ATTRS(ATTR_STRING("letters", *encoding ? "full" : "ascii")), node->in[0]);
    return true;
}

static bool lower_with_unit(struct tf_node *node)
{
    bool in_characters = span_is(tf_bytes(node, "unit", "BYTE"), "UTF8_CHAR");
    node->out[0] =
        emit_node(node->builder, node->op->onto, ATTRS(ATTR_INT("in_characters", in_characters)),
                  node->in, node->input_count, 1)[0];
    return true;
}

static bool lower_join(struct tf_node *node)
{
    struct builder *builder = node->builder;
    struct span separator = tf_bytes(node, "separator", "");
    struct value *y = node->in[0], *between = emit_string(builder, separator);
    for (int i = 1; i < node->input_count; i++)
        y = emit(builder, "StringConcat",
                 separator.size ? emit(builder, "StringConcat", y, between) : y, node->in[i]);
    node->out[0] = y;
    return true;
}

static bool lower_encode_base64(struct tf_node *node)
{
    node->out[0] = emit_with(node->builder, "EncodeBase64",
                             ATTRS(ATTR_INT("pad", tf_bool(node, "pad", false))), node->in[0]);
    return true;
}

/* An attribute, or in the operators that are not static a constant input. NULL if it is refused. */
static const char *pattern_part(struct tf_node *node, const char *name, int input)
{
    struct span text = tf_bytes(node, name, "");
    if (input < node->input_count) {
        const struct tensor *given = tf_constant(node, input, name);
        if (!given || ((given->dtype != DTYPE_BYTES || tensor_count(given) != 1) &&
                       !builder_fail(node->builder, "the %s must be one string", name)))
            return NULL;
        text = *(const struct span *)given->data;
    }
    const char *string = arena_copy(node->arena, text.data, text.size);
    if (strlen(string) == text.size)
        return string;
    builder_refuse(node->builder, "the %s has a NUL byte; in a pattern, write \\x00", name);
    return NULL;
}

static bool lower_match(struct tf_node *node)
{
    const char *pattern = pattern_part(node, "pattern", 1);
    if (pattern)
        node->out[0] = emit_with(node->builder, "RegexFullMatch",
                                 ATTRS(ATTR_STRING("pattern", pattern)), node->in[0]);
    return pattern != NULL;
}

static bool lower_replace(struct tf_node *node)
{
    const char *pattern = pattern_part(node, "pattern", 1);
    const char *rewrite = pattern ? pattern_part(node, "rewrite", 2) : NULL;
    if (rewrite)
        node->out[0] =
            emit_with(node->builder, "RegexReplace",
                      ATTRS(ATTR_STRING("pattern", pattern), ATTR_STRING("rewrite", rewrite),
                            ATTR_INT("global", tf_bool(node, "replace_global", true))),
                      node->in[0]);
    return rewrite != NULL;
}

const struct tf_op tf_strings_ops[] = {
    {"LookupTableFind", lower_find, 3, .table_inputs = INPUT(0)},
    {"LookupTableFindV2", lower_find, 3, .table_inputs = INPUT(0)},
    {"LookupTableSize", lower_size, 1, .table_inputs = INPUT(0)},
    {"LookupTableSizeV2", lower_size, 1, .table_inputs = INPUT(0)},
    {"StringToHashBucket", lower_hash, 1, "murmur"},
    {"StringToHashBucketFast", lower_hash, 1, "farm"},
    {"StringToHashBucketStrong", lower_hash, 1, "sip"},
    {"AsString", lower_as_string, 1},
    {"StringToNumber", lower_to_number, 1},
    {"StringLower", lower_case, 1, "LowerCase"},
    {"StringUpper", lower_case, 1, "UpperCase"},
    {"StringStrip", tf_lower_plainly, 1, "Strip"},
    {"StringLength", lower_with_unit, 1, "StringLength"},
    {"Substr", lower_with_unit, 3, "Substring"},
    {"StringJoin", lower_join, 1},
    {"DecodeBase64", tf_lower_plainly, 1, "DecodeBase64"},
    {"EncodeBase64", lower_encode_base64, 1},
    {"RegexFullMatch", lower_match, 2},
    {"StaticRegexFullMatch", lower_match, 1},
    {"RegexReplace", lower_replace, 3},
    {"StaticRegexReplace", lower_replace, 1},
    {0},
};
