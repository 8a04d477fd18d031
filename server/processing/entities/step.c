/* The step that makes the facts of entities.h. */
#include "server/processing/entities/tagger.h"

enum {
    IN_TEXTS,
    IN_ROW_TEXTS,
    IN_COUNTS,
    IN_PROMPT_COUNTS,
    IN_IDS,
    IN_OFFSETS,
    IN_SPECIAL,
    IN_TOKENS,
    IN_SCORES,
    IN_AGGREGATION,
    IN_IGNORED,
    IN_COUNT
};

enum { OUT_SCORES = FOUND_OWN, OUT_WORDS, OUT_PLACES, OUT_COUNT };

/* ---- Writing --------------------------------------------------------------------------------- */

/* A place in a text. It moves there from the last, which is near. */
struct cursor {
    const char *text;
    int64_t byte, character;
};

static int64_t character_at(struct cursor *cursor, int64_t byte)
{
    int64_t between = span_count_characters(
        (struct span){cursor->text + min_i64(byte, cursor->byte), llabs(byte - cursor->byte)});
    cursor->character += byte < cursor->byte ? -between : between;
    cursor->byte = byte;
    return cursor->character;
}

/* Its data is NULL if memory is short. */
static struct span word_of(const struct tagger *tagger, const struct entity *entity,
                           struct arena *arena)
{
    struct text text = {.account = arena->account};
    tokenizer_join(tagger->text->tokenizer, entity->tokens, entity->token_count, &text);
    struct span word = {text.failed ? NULL : arena_copy(arena, text_string(&text), text.length),
                        text.length};
    text_free(&text);
    return word;
}

static bool add_entities(struct tensor *out, const struct tagger *tagger, int64_t item,
                         struct span text, const struct entities *entities, const struct work *work)
{
    struct cursor cursor = {text.data};
    for (int64_t i = 0; i < entities->count; i++) {
        const struct entity *entity = &entities->items[i];
        struct span word = entities->aggregation == AGGREGATE_NONE
                               ? *entity->tokens
                               : word_of(tagger, entity, work->arena);
        int64_t places[ENTITY_PLACE_COUNT] = {[ENTITY_INDEX] = entity->index};
        places[ENTITY_START] = character_at(&cursor, entity->start);
        places[ENTITY_END] = character_at(&cursor, entity->end);
        if (!word.data)
            return error_no_memory(work->error);
        if (!findings_add(out, item, entity->label, work) ||
            !findings_append(&out[OUT_SCORES], &entity->score, work) ||
            !findings_append(&out[OUT_WORDS], &word, work) ||
            !findings_append(&out[OUT_PLACES], places, work))
            return false;
    }
    return true;
}

/* ---- Running --------------------------------------------------------------------------------- */

static bool check_scores(const struct tagger *tagger, const struct tensor *in, struct error *error)
{
    const struct shape *shape = &in[IN_SCORES].shape;
    const int64_t *counts = in[IN_COUNTS].data;
    if (tagger->port.is_ranked)
        return error_fail(error, ERROR_INVALID, RANKED_REASON, tagger->port.name);
    bool fits = shape->rank == 3 && shape->dims[0] == tensor_count(&in[IN_COUNTS]) &&
                shape->dims[2] > 0 && in[IN_SCORES].dtype != DTYPE_BYTES;
    for (int64_t row = 0; fits && row < shape->dims[0]; row++)
        fits = counts[row] <= shape->dims[1];
    return fits ? classes_check(&tagger->classes, shape->dims[2], &tagger->port, error)
                : error_fail(error, ERROR_INVALID,
                             "output '%s' has the shape %s, which is no list of scores for each "
                             "token; set classify.output to the one that is",
                             tagger->port.name, shape_string(shape));
}

static struct entities entities_asked_for(const struct tensor *in)
{
    static const struct span OUTSIDE = {"O", 1};
    bool has_ignored = in[IN_IGNORED].dtype != DTYPE_NONE;
    return (struct entities){(int)findings_option_or(&in[IN_AGGREGATION], AGGREGATE_SIMPLE),
                             has_ignored ? in[IN_IGNORED].data : &OUTSIDE,
                             has_ignored ? tensor_count(&in[IN_IGNORED]) : 1};
}

static bool tag(const void *state, const struct tensor *in, struct tensor *out,
                const struct work *work)
{
    const struct tagger *tagger = state;
    const struct span *texts = in[IN_TEXTS].data;
    const int64_t *row_texts = in[IN_ROW_TEXTS].data, *counts = in[IN_COUNTS].data;
    const int64_t *dims = in[IN_SCORES].shape.dims;
    int64_t text_count = tensor_count(&in[IN_TEXTS]);
    if (!check_scores(tagger, in, work->error) || !findings_start(out, text_count, work))
        return false;
    struct span *tokens = arena_copy(work->arena, in[IN_TOKENS].data, tensor_bytes(&in[IN_TOKENS]));
    if (!tokens)
        return error_no_memory(work->error);
    out[OUT_SCORES] = (struct tensor){DTYPE_F32, {1}};
    out[OUT_WORDS] = (struct tensor){DTYPE_BYTES, {1}};
    out[OUT_PLACES] = (struct tensor){DTYPE_I64, {2, {0, ENTITY_PLACE_COUNT}}};
    for (int64_t item = 0, row = 0, token = 0; item < text_count; item++) {
        struct entities entities = entities_asked_for(in);
        int64_t first_row = row;
        for (; row < dims[0] && row_texts[row] == item; token += counts[row++]) {
            struct window window = {texts[item],
                                    counts[row],
                                    tensor_get_int(&in[IN_PROMPT_COUNTS], row),
                                    (const int32_t *)in[IN_IDS].data + token,
                                    (const int32_t(*)[2])in[IN_OFFSETS].data + token,
                                    (const bool *)in[IN_SPECIAL].data + token,
                                    tokens + token,
                                    &in[IN_SCORES],
                                    row * dims[1] * dims[2],
                                    dims[2]};
            if (!entities_add_window(&entities, tagger, &window, work))
                return false;
        }
        if (row - first_row > 1)
            entities_drop_overlaps(&entities);
        if (!add_entities(out, tagger, item, texts[item], &entities, work))
            return false;
    }
    return true;
}

/* ---- Binding --------------------------------------------------------------------------------- */

static void add_step(const struct tagger *tagger, const struct binding *binding)
{
    static const char *const OF_TEXT[] = {FACT_TEXTS,         FACT_ROW_TEXTS, FACT_TOKEN_COUNTS,
                                          FACT_PROMPT_COUNTS, FACT_TOKEN_IDS, FACT_OFFSETS,
                                          FACT_SPECIAL_MASK,  FACT_TOKENS};
    struct pipeline *pipeline = binding->pipeline;
    int inputs[IN_COUNT] = {[IN_SCORES] = pipeline_output(pipeline, tagger->classes.output),
                            findings_option(binding, FACT_AGGREGATION, DTYPE_I64),
                            findings_option(binding, FACT_IGNORED_LABELS, DTYPE_BYTES)};
    for (int i = 0; i < COUNT_OF(OF_TEXT); i++)
        inputs[i] = pipeline_find_fact(pipeline, WHOLE_PIPELINE, OF_TEXT[i]);
    int outputs[OUT_COUNT] = {findings_result(binding, FACT_FOUND_COUNTS, DTYPE_I64),
                              findings_result(binding, FACT_FOUND_LABELS, DTYPE_BYTES),
                              findings_result(binding, FACT_FOUND_SCORES, DTYPE_F32),
                              findings_result(binding, FACT_ENTITY_WORDS, DTYPE_BYTES),
                              findings_result(binding, FACT_ENTITY_PLACES, DTYPE_I64)};
    findings_add_step(
        binding, (struct pipeline_step){IN_COUNT, OUT_COUNT, inputs, outputs, .run = tag, tagger},
        NULL);
}

static bool bind(struct config_value block, const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    if (!text_info_of(pipeline) ||
        (pipeline->task != TASK_NONE && pipeline->task != TASK_TOKEN_CLASSIFICATION))
        return true;
    struct tagger *tagger = arena_new(binding->arena, struct tagger, 1);
    struct classifier *classes = &tagger->classes;
    if (!classes_bind(classes, block, binding))
        return false;
    if (classes->output == NO_NAME)
        classes->output = (int)max_i64(names_find(&pipeline->outputs, span_of("logits")), 0);
    tagger->text = text_info_of(pipeline);
    tagger->port = pipeline->ports[pipeline_output(pipeline, classes->output)];
    if (classes->activation == SCORES_AUTO)
        classes->activation = tagger->port.is_probability ? SCORES_AS_THEY_ARE : SCORES_SOFTMAX;

    /* With no task, only a score for each label at each token is sure to be a tagger's. */
    const struct shape *shape = &tagger->port.shape;
    if (pipeline->task == TASK_NONE &&
        (shape->rank != 3 || shape->dims[1] == 1 || shape->dims[2] != classes_named(classes)))
        return true;
    pipeline->task = TASK_TOKEN_CLASSIFICATION;
    add_step(tagger, binding);
    return true;
}

const struct processor ENTITIES_PROCESSOR = {"classify", classes_check_block, bind};
