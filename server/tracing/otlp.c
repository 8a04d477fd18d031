/* Spans as OTLP's protobuf, under OpenTelemetry's names where it has them. */
#include "server/tracing/tracer.h"

#include "server/tracing/otlp.pb-c.h"

enum { KIND_SERVER = 2, STATUS_ERROR = 2 };

struct attributes {
    struct arena *arena;
    size_t count;
    Otlp__Attribute **items;
};

static Otlp__Value *add(struct attributes *list, const char *key, Otlp__Value__KindCase kind)
{
    Otlp__Attribute *attribute = arena_new(list->arena, Otlp__Attribute, 1);
    otlp__attribute__init(attribute);
    attribute->key = (char *)key;
    otlp__value__init(attribute->value = arena_new(list->arena, Otlp__Value, 1));
    attribute->value->kind_case = kind;
    list->items = arena_grow(list->arena, list->items, list->count, sizeof(Otlp__Attribute *));
    list->items[list->count++] = attribute;
    return attribute->value;
}

static void add_text(struct attributes *list, const char *key, const char *text)
{
    add(list, key, OTLP__VALUE__KIND_TEXT)->text = (char *)text;
}

static void add_integer(struct attributes *list, const char *key, int64_t integer)
{
    add(list, key, OTLP__VALUE__KIND_INTEGER)->integer = integer;
}

/* Returns the span's name. */
static const char *describe_call(struct attributes *list, const struct summary *summary)
{
    if (!summary->is_grpc) {
        add_text(list, "http.request.method", "POST");
        add_text(list, "http.route", summary->route);
        add_integer(list, "http.response.status_code", summary->status);
        return arena_printf(list->arena, "POST %s", summary->route);
    }
    const char *service = summary->route + 1, *method = strchr(service, '/');
    add_text(list, "rpc.system", "grpc");
    add_text(list, "rpc.service", arena_copy(list->arena, service, method - service));
    add_text(list, "rpc.method", method + 1);
    add_integer(list, "rpc.grpc.status_code", summary->grpc_status);
    return service;
}

/* A request may come back to a stage, so each is a total, and not a span of its own. */
static void describe_work(struct attributes *list, const struct queued_span *queued)
{
    const struct summary *summary = &queued->summary;
    if (*queued->model) {
        add_text(list, "inferd.model", queued->model);
        add_integer(list, "inferd.version", summary->version);
    }
    if (summary->batch_rows)
        add_integer(list, "inferd.batch_size", summary->batch_rows);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        add(list, arena_printf(list->arena, "inferd.stage.%s_ms", STAGE_NAMES[stage]),
            OTLP__VALUE__KIND_REAL)
            ->real = (double)summary->stage_ns[stage] / 1e6;
}

static Otlp__Span *make_span(const struct queued_span *queued, struct arena *arena)
{
    const struct summary *summary = &queued->summary;
    Otlp__Span *span = arena_new(arena, Otlp__Span, 1);
    otlp__span__init(span);
    span->trace_id = (ProtobufCBinaryData){TRACE_ID_BYTES, (uint8_t *)summary->trace.id};
    span->span_id = (ProtobufCBinaryData){SPAN_ID_BYTES, arena_alloc(arena, SPAN_ID_BYTES, 1)};
    trace_draw_id(span->span_id.data, SPAN_ID_BYTES);
    if (trace_has_parent(&summary->trace))
        span->parent_span_id =
            (ProtobufCBinaryData){SPAN_ID_BYTES, (uint8_t *)summary->trace.parent};
    span->kind = KIND_SERVER;
    span->start_unix_ns = queued->start_unix_ns;
    span->end_unix_ns = queued->start_unix_ns + summary->last_ns - summary->first_ns;

    struct attributes list = {arena};
    span->name = (char *)describe_call(&list, summary);
    describe_work(&list, queued);
    /* A client's own mistake is no error of the server's. */
    if (summary->status >= 500) {
        add_text(&list, "error.type", arena_printf(arena, "%d", summary->status));
        otlp__status__init(span->status = arena_new(arena, Otlp__Status, 1));
        span->status->code = STATUS_ERROR;
    }
    span->n_attributes = list.count;
    span->attributes = list.items;
    return span;
}

struct span otlp_encode(const struct pairs *resource, const struct queued_span *spans, int count,
                        struct arena *guarded)
{
    struct attributes list = {guarded};
    for (int i = 0; i < resource->count; i++)
        add_text(&list, resource->items[i].key, resource->items[i].value);
    Otlp__Span **items = arena_new(guarded, Otlp__Span *, count);
    for (int i = 0; i < count; i++)
        items[i] = make_span(&spans[i], guarded);

#define MESSAGE(type, ...) {PROTOBUF_C_MESSAGE_INIT(&otlp__##type##__descriptor), __VA_ARGS__}
    Otlp__Resource origin = MESSAGE(resource, list.count, list.items);
    Otlp__Scope scope = MESSAGE(scope, "inferd", INFERD_VERSION);
    Otlp__ScopeSpans of_scope = MESSAGE(scope_spans, &scope, count, items);
    Otlp__ResourceSpans of_origin =
        MESSAGE(resource_spans, &origin, 1, (Otlp__ScopeSpans *[]){&of_scope});
    Otlp__Export export = MESSAGE(export, 1, (Otlp__ResourceSpans *[]){&of_origin});
    uint8_t *bytes = arena_alloc(guarded, otlp__export__get_packed_size(&export), 1);
    return (struct span){(char *)bytes, otlp__export__pack(&export, bytes)};
}
