/* Numbers as text and back: in TensorFlow's way, or with `as_cast` in that of ONNX Runtime. */
#include "engine/ops/strings/strings.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_WIDTH = 256, NUMERAL_BYTES = 1024 }; /* with the 309 digits of the largest double */

/* ---- Format ---------------------------------------------------------------------------------- */

struct numeral_form {
    char format[16]; /* for printf, which is given the width, the precision and the number */
    int width, precision;
    bool as_cast;
};

static struct numeral_form form_of(const struct node *node, enum dtype dtype)
{
    bool as_cast = attr_int(node, "as_cast"), is_float = dtype_in(dtype, DTYPES_FLOAT);
    struct numeral_form form = {.width = (int)attr_int(node, "width"), -1, as_cast};
    const char *conversion = dtype == DTYPE_U64 ? "llu" : "lld";
    if (is_float) {
        form.precision = as_cast ? 8 : (int)attr_int(node, "precision");
        conversion = as_cast ? "g" : attr_string(node, "conversion");
    }
    snprintf(form.format, sizeof form.format, "%%%s*.*%s", attr_string(node, "flag"), conversion);
    return form;
}

static struct span format(const struct numeral_form *form, const struct tensor *x, int64_t index,
                          char text[NUMERAL_BYTES])
{
    double number = tensor_get(x, index);
    if (x->dtype == DTYPE_BOOL && !form->as_cast)
        return span_of(number != 0 ? "true" : "false");
    if (form->as_cast && !isfinite(number))
        return span_of(isnan(number) ? "NaN" : number > 0 ? "INF" : "-INF");
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* import_format has checked its parts */
    if (dtype_in(x->dtype, DTYPES_FLOAT))
        snprintf(text, NUMERAL_BYTES, form->format, form->width, form->precision, number);
    else
        snprintf(text, NUMERAL_BYTES, form->format, form->width, form->precision,
                 (long long)tensor_get_int(x, index));
#pragma GCC diagnostic pop
    return span_of(text);
}

static bool run_format(const struct call *call)
{
    const struct tensor *x = call->in[0];
    struct numeral_form form = form_of(call->node, x->dtype);
    struct span *y = call->out[0]->data;
    char text[NUMERAL_BYTES];
    for (int64_t i = 0, count = tensor_count(x); i < count; i++)
        if (!call_goes_on(call) || !string_keep(call, format(&form, x, i, text), &y[i]))
            return false;
    return true;
}

static bool import_format(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const char *flag = attr_string(node, "flag");
    if (strlen(flag) > 1 || !strchr(" +-0#", *flag))
        return builder_fail(builder, "numbers cannot be filled with \"%s\"",
                            string_shown(span_of(flag)));
    return expect_range(builder->error, "the width", attr_int(node, "width"), 0, MAX_WIDTH) &&
           expect_range(builder->error, "the precision", attr_int(node, "precision"), -1,
                        MAX_WIDTH);
}

/* ---- ParseNumber ----------------------------------------------------------------------------- */

/* Sets `end` as strtod does. False if an integer is out of range. A Cast wraps a narrow one. */
static bool read_number(const char *text, char **end, bool as_cast, const struct tensor *y)
{
    if (dtype_in(y->dtype, DTYPES_FLOAT)) {
        tensor_set(y, 0, y->dtype == DTYPE_F32 && !as_cast ? strtof(text, end) : strtod(text, end));
        return true;
    }
    errno = 0;
    bool is_unsigned = dtype_in(y->dtype, DTYPES_UNSIGNED);
    int64_t number = is_unsigned ? (int64_t)strtoull(text, end, 10) : strtoll(text, end, 10);
    tensor_set_int(y, 0, number);
    return errno == 0 &&
           (as_cast || (tensor_get_int(y, 0) == number && !(is_unsigned && *text == '-')));
}

static bool parse(const struct call *call, const void *context, struct span x, void *y)
{
    bool as_cast = *(const bool *)context;
    struct tensor number = {call->out[0]->dtype, .data = y};
    struct span numeral = span_trim(x);
    char text[NUMERAL_BYTES], *end = text;
    if (numeral.size < sizeof text) {
        *(char *)mempcpy(text, numeral.data, numeral.size) = '\0';
        bool fits = read_number(text, &end, as_cast, &number);
        /* A Cast takes "2.5" for the integer 2. */
        if (as_cast && end > text && *end == '.' && !dtype_in(number.dtype, DTYPES_FLOAT))
            end += 1 + strspn(end + 1, "0123456789");
        if (fits && end > text && end == text + numeral.size)
            return true;
    }
    return call_fail(call, "\"%s\" is no %s", string_shown(x), dtype_name(number.dtype));
}

static bool run_parse(const struct call *call)
{
    return strings_map(call, parse, &(bool){attr_int(call->node, "as_cast")});
}

const struct op numerals_ops[] = {
    {"Format", "T -> s",
     .attributes = "as_cast:i=0 conversion:s=f|e|g flag:s width:i=0 precision:i=-1",
     .flags = MAPS | OP_MAKES_STRINGS, .import = import_format, .run = run_format},
    {"ParseNumber", "s -> @to", .attributes = "to:i! as_cast:i=0", .flags = MAPS, .run = run_parse},
    {0},
};
