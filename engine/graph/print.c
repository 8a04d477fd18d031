#include "engine/graph/print.h"

#include "engine/graph/op.h"

#include <inttypes.h>

enum { ELEMENTS_SHOWN = 8 };

static void print_type(const struct tensor *tensor, struct text *text)
{
    char string[DIM_STRING_BYTES];
    text_printf(text, "%s[%s", dtype_name(tensor->dtype),
                tensor->shape.rank == RANK_UNKNOWN ? "..." : "");
    for (int i = 0; i < tensor->shape.rank; i++)
        text_printf(text, "%s%s", i ? "," : "", dim_format(tensor->shape.dims[i], string));
    text_puts(text, "]");
}

static void print_constant(const struct tensor *tensor, struct text *text)
{
    if (!tensor->data || tensor->dtype == DTYPE_BYTES || tensor->shape.rank > 1 ||
        tensor_count(tensor) > ELEMENTS_SHOWN) {
        print_type(tensor, text);
        return;
    }
    text_puts(text, tensor->shape.rank ? "[" : "");
    for (int64_t i = 0; i < tensor_count(tensor); i++)
        text_printf(text, "%s%g", i ? "," : "", tensor_get(tensor, i));
    text_puts(text, tensor->shape.rank ? "]" : "");
}

static void print_operand(const struct value *value, struct text *text)
{
    if (!value)
        text_puts(text, "-");
    else if (value->producer || value->is_input)
        text_printf(text, "%%%d", value->id);
    else
        print_constant(&value->tensor, text);
}

/* Names come from the file, and may be shown on a terminal. */
static void print_quoted(const char *string, struct text *text)
{
    text_puts(text, "'");
    for (; *string; string++)
        text_append(text, (unsigned char)*string < ' ' ? "?" : string, 1);
    text_puts(text, "'");
}

static void print_attr(const struct attr *attr, struct text *text)
{
    text_printf(text, " %s=", attr->name);
    switch (attr->kind) {
    case ATTR_KIND_INT: text_printf(text, "%" PRId64, attr->i); break;
    case ATTR_KIND_FLOAT: text_printf(text, "%g", attr->f); break;
    case ATTR_KIND_STRING: print_quoted(attr->s, text); break;
    case ATTR_KIND_TENSOR: print_constant(attr->tensor, text); break;
    case ATTR_KIND_INTS:
        print_constant(&(struct tensor){DTYPE_I64, {1, {attr->count}}, (void *)attr->ints}, text);
        break;
    case ATTR_KIND_FLOATS:
        print_constant(&(struct tensor){DTYPE_F32, {1, {attr->count}}, (void *)attr->floats}, text);
        break;
    case ATTR_KIND_STRINGS:
        for (int i = 0; i < attr->count; i++)
            print_quoted(attr->strings[i], text);
        break;
    case ATTR_KIND_GRAPH: text_puts(text, "graph"); break;
    }
}

static int count_present(struct value *const *values, int count)
{
    while (count > 0 && !values[count - 1])
        count--;
    return count;
}

void values_print(struct value *const *values, int count, struct text *text)
{
    for (int i = 0; i < count_present(values, count); i++) {
        text_puts(text, i ? ", " : "");
        print_operand(values[i], text);
        if (values[i] && (values[i]->producer || values[i]->is_input)) {
            text_puts(text, ": ");
            print_type(&values[i]->tensor, text);
        }
    }
}

void node_print(const struct node *node, struct text *text)
{
    values_print(node->outputs, node->output_count, text);
    text_printf(text, " = %s%s%s(", node->op->name, node->activation.kind ? "+" : "",
                activation_name(&node->activation));
    for (int i = 0; i < count_present(node->inputs, node->input_count); i++) {
        text_puts(text, i ? ", " : "");
        print_operand(node->inputs[i], text);
    }
    text_puts(text, ")");
    for (int i = 0; i < node->attr_count; i++)
        if (!node->attrs[i].is_default)
            print_attr(&node->attrs[i], text);
    text_puts(text, " ");
    print_quoted(node->name, text);
}
