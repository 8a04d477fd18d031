/* :classify and :regress on a signature that parses Examples itself. */
#include "server/protocol/tfserving/tfserving.h"

#include "server/protocol/codec/writer.h"
#include "server/protocol/fields.h"
#include "server/protocol/tfserving/example_writer.h"

#include <inttypes.h>

/* Any fault of the body is left to whatever reads it next. */
bool v1_sees_examples(struct exchange *exchange)
{
    if (!exchange->inference.signature->declared || !body_bytes(&exchange->body).size)
        return false;
    struct scanner scanner = exchange_scan(exchange, body_bytes(&exchange->body));
    bool has_examples = false;
    struct span key, name;
    for (scan_object(&scanner, "the body"); scan_member(&scanner, &key);) {
        has_examples |= span_is(key, "examples");
        if (!span_is(key, "signature_name") || scan_peek(&scanner) != '"')
            scan_skip(&scanner);
        else if (scan_string(&scanner, "'signature_name'", &name) && name.size)
            inference_choose(&exchange->inference, name);
    }
    bool is_sound = scan_finish(&scanner);
    exchange->error.code = ERROR_NONE;
    return v1_state(exchange)->has_examples =
               is_sound && has_examples && examples_are_taken(exchange);
}

static bool serialize(struct exchange *exchange, struct scanner *scanner, const char *what,
                      struct span *example)
{
    struct text text = {.account = &exchange->account};
    if (example_write(&text, scanner, what, exchange->front->service->settings->max_tensor_bytes))
        return exchange_keep(exchange, &text, example);
    text_free(&text);
    return false;
}

static bool read_list(struct exchange *exchange, struct scanner *scanner, struct example_list *list)
{
    struct span *items = NULL;
    for (scan_array(scanner, "'examples'"); scan_item(scanner); list->count++) {
        if (!(list->items = items =
                  arena_grow(&exchange->arena, items, list->count, sizeof *items)))
            return error_no_memory(&exchange->error);
        if (!serialize(exchange, scanner, "it", &items[list->count]))
            return error_wrap(&exchange->error, "example %" PRId64, list->count);
    }
    return scan_ok(scanner) && (list->count > 0 || exchange_fail(exchange, "'examples' is empty"));
}

bool v1_read_examples(struct exchange *exchange, enum example_method method)
{
    static const char REASON[] = "does not apply where the model itself gives the results";
    static const struct field QUERY[] = {{"top_k", FIELD_REFUSED, .reason = REASON},
                                         {"outputs", FIELD_REFUSED, .reason = REASON},
                                         {0}};
    struct scanner scanner = exchange_scan(exchange, body_bytes(&exchange->body));
    struct scanner examples = {0}, context = {0};
    const struct field body[] = {{"examples", FIELD_LATER, &examples},
                                 {"context", FIELD_LATER, &context},
                                 {"signature_name", FIELD_SKIPPED},
                                 {0}};
    struct example_list list = {0};
    return fields_read(exchange, &scanner, "the body", body) &&
           (!examples.at || read_list(exchange, &examples, &list)) &&
           (!context.at || serialize(exchange, &context, "'context'", &list.context)) &&
           examples_give(exchange, method, &list) && fields_read_query(exchange, QUERY);
}

static void write_class(struct text *out, const struct example_results *results, int64_t index)
{
    text_puts(out, "[");
    write_text(out, results->labels ? results->labels[index] : span_of(""));
    text_puts(out, ",");
    write_number(out, DTYPE_F32, results->scores ? &results->scores[index] : &(float){0});
    text_puts(out, "]");
}

void v1_write_class_rows(struct text *out, const struct example_results *results)
{
    text_puts(out, "{\"results\":[");
    for (int64_t row = 0; row < results->rows && !out->failed; row++) {
        text_puts(out, row ? ",[" : "[");
        for (int64_t i = 0; i < results->width; i++) {
            write_comma(out, i);
            write_class(out, results, row * results->width + i);
        }
        text_puts(out, "]");
    }
    text_puts(out, "]}\n");
}
