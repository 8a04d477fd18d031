/*
 * Two steps make an embedding: one pools the model's output, and the other finishes the vectors. If
 * the model can run each text at its own length, the first is the model's own run.
 */
#include "server/processing/text/embedding.h"

#include "server/processing/processor.h"
#include "server/processing/text/modules.h"
#include "server/processing/text/text.h"

#include <inttypes.h>

struct embedder {
    struct pooler pooler; /* first, so that either leads to the other */
    struct modules modules;
    int64_t state_width;       /* of a token, or of a row that the graph has pooled */
    int64_t width, most_width; /* of a finished vector, and on the way there */
    bool is_pooled;            /* by the graph */
    bool normalizes_last;      /* by text.normalize: after the cut to `kept_width` as well */
    const char *pooling_name;
};

/* ---- Steps ----------------------------------------------------------------------------------- */

static void pool(const struct pooler *pooler, const struct tensor *states, int64_t prompt_count,
                 float *vector)
{
    const struct embedder *embedder = (const struct embedder *)pooler;
    pooling_apply(&embedder->modules.pooling, states, embedder->state_width, prompt_count, vector);
}

/* The inputs of pool_rows(). A picture has only the first. */
enum { STATES, COUNTS, PROMPT_COUNTS };

/* Whether the output has a row for each text, and a state for each of its tokens. */
static bool check_states(const struct embedder *embedder, const struct tensor *in,
                         struct error *error)
{
    const struct shape *shape = &in[STATES].shape;
    bool has_counts = in[COUNTS].dtype != DTYPE_NONE;
    bool fits = !has_counts || shape->dims[0] == tensor_count(&in[COUNTS]);
    for (int64_t row = 0; fits && has_counts && !embedder->is_pooled && row < shape->dims[0]; row++)
        fits = tensor_get_int(&in[COUNTS], row) <= shape->dims[1];
    return fits || error_fail(error, ERROR_INVALID, "an output of shape %s does not fit the texts",
                              shape_string(shape));
}

/* A row's states, less those of its padding. */
static struct tensor states_of(const struct embedder *embedder, const struct tensor *in,
                               int64_t row)
{
    const struct tensor *all = &in[STATES];
    int64_t size = shape_span(&all->shape, 1, all->shape.rank);
    bool is_whole = embedder->is_pooled || in[COUNTS].dtype == DTYPE_NONE;
    int64_t count = is_whole ? size / embedder->state_width : tensor_get_int(&in[COUNTS], row);
    return (struct tensor){all->dtype,
                           {2, {count, embedder->state_width}},
                           (char *)all->data + row * size * dtype_size(all->dtype)};
}

static bool pool_rows(const void *state, const struct tensor *in, struct tensor *out,
                      const struct work *work)
{
    const struct embedder *embedder = state;
    int64_t rows = in[STATES].shape.dims[0], width = embedder->pooler.width;
    if (!check_states(embedder, in, work->error) ||
        !work_allocate(work, out, DTYPE_F32, (struct shape){2, {rows, width}}))
        return false;
    for (int64_t row = 0; row < rows && !team_is_cancelled(work->team); row++) {
        struct tensor states = states_of(embedder, in, row);
        pool(&embedder->pooler, &states,
             in[PROMPT_COUNTS].dtype ? tensor_get_int(&in[PROMPT_COUNTS], row) : 0,
             (float *)out->data + row * width);
    }
    return team_goes_on(work->team, work->error);
}

/* Each buffer has room for the widest. Returns the one with the result. */
static float *apply_layers(const struct embedder *embedder, float *x, float *spare)
{
    int64_t width = embedder->pooler.width;
    for (int i = 0; i < embedder->modules.layer_count; i++) {
        const struct dense_layer *layer = &embedder->modules.layers[i];
        if (!layer->folder) {
            vector_normalize(x, width);
            continue;
        }
        float *y = spare;
        layer_apply(layer, x, y);
        width = layer->outputs;
        spare = x;
        x = y;
    }
    return x;
}

enum { POOLED, DIMENSIONS, NORMALIZE };

static bool finish(const void *state, const struct tensor *in, struct tensor *out,
                   const struct work *work)
{
    const struct embedder *embedder = state;
    const struct modules *modules = &embedder->modules;
    int64_t rows = in[POOLED].shape.dims[0], full = modules->kept_width;
    int64_t kept = in[DIMENSIONS].dtype ? tensor_get_int(&in[DIMENSIONS], 0) : full;
    if (kept < 1 || kept > full)
        return error_fail(work->error, ERROR_INVALID,
                          "dimensions must be from 1 to %" PRId64 ", but is %" PRId64, full, kept);
    /* sentence-transformers normalizes before its own cut, and those who ask expect it after. */
    bool is_asked = in[DIMENSIONS].dtype || in[NORMALIZE].dtype || embedder->normalizes_last;
    bool normalizes = in[NORMALIZE].dtype ? tensor_get_int(&in[NORMALIZE], 0) : modules->normalizes;
    struct tensor scratch;
    if (!work_allocate(work, out, DTYPE_F32, (struct shape){2, {rows, kept}}) ||
        !work_allocate(work, &scratch, DTYPE_F32, (struct shape){2, {2, embedder->most_width}}))
        return false;
    for (int64_t row = 0; row < rows && !team_is_cancelled(work->team); row++) {
        float *vector = scratch.data;
        int64_t pooled = embedder->pooler.width;
        memcpy(vector, (const float *)in[POOLED].data + row * pooled, pooled * sizeof *vector);
        vector = apply_layers(embedder, vector, vector + embedder->most_width);
        if (normalizes)
            vector_normalize(vector, is_asked ? kept : embedder->width);
        memcpy((float *)out->data + row * kept, vector, kept * sizeof *vector);
    }
    return team_goes_on(work->team, work->error);
}

const char *embedding_pooling_name(const struct pipeline *pipeline)
{
    const struct pipeline_step *step = pipeline_maker(
        pipeline, pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_EMBEDDING), finish);
    return step ? ((const struct embedder *)step->state)->pooling_name : NULL;
}

/* ---- What to pool, and how ------------------------------------------------------------------- */

static const struct port *output_port(const struct pipeline *pipeline, int index)
{
    return &pipeline->ports[pipeline_output(pipeline, index)];
}

/* Of floats: [rows, tokens, width], or if it is pooled [rows, width], perhaps with more axes of 1.
 */
static int64_t state_width(const struct port *port, bool is_pooled)
{
    const struct shape *shape = &port->shape;
    bool fits =
        dtype_in(port->dtype, DTYPES_FLOAT) && (is_pooled ? shape->rank > 1 : shape->rank == 3);
    for (int axis = 2; is_pooled && axis < shape->rank; axis++)
        fits &= shape->dims[axis] == 1;
    return fits ? max_i64(shape->dims[is_pooled ? 1 : 2], 0) : 0;
}

static int find_named(const struct pipeline *pipeline, const char *const *names, bool is_pooled)
{
    for (; *names; names++) {
        int index = names_find(&pipeline->outputs, span_of(*names));
        if (index != NO_NAME && state_width(output_port(pipeline, index), is_pooled))
            return index;
    }
    return NO_NAME;
}

/* The first that could hold features, as a language model's scores do not. */
static int find_any(const struct pipeline *pipeline, bool is_pooled)
{
    for (int i = 0; i < pipeline->outputs.count; i++)
        if (state_width(output_port(pipeline, i), is_pooled) &&
            !strstr(output_port(pipeline, i)->name, "logits"))
            return i;
    return NO_NAME;
}

/* The outputs that have a state for each token, and a vector for each row. Either may be NO_NAME.
 */
struct sources {
    int states, vectors;
};

static struct sources find_sources(const struct pipeline *pipeline, bool is_text, bool is_sure)
{
    /* Of a text, `pooler_output` is what BERT was trained to tell the next sentence by. */
    struct sources found = {
        find_named(pipeline, CONFIG_NAMES("token_embeddings", "last_hidden_state"), false),
        find_named(pipeline,
                   is_text ? CONFIG_NAMES("sentence_embedding", "text_embeds")
                           : CONFIG_NAMES("image_embeds", "pooler_output"),
                   true)};
    if (is_sure && found.states == NO_NAME && found.vectors == NO_NAME)
        found.states = find_any(pipeline, false);
    if (is_sure && found.states == NO_NAME && found.vectors == NO_NAME)
        found.vectors = find_any(pipeline, true);
    return found;
}

static bool choose_pooling(struct embedder *embedder, struct sources sources, bool is_text,
                           struct config_value block, const struct binding *binding)
{
    struct config_value key = config_get(block, "pooling");
    struct pooling *pooling = &embedder->modules.pooling;
    if (key.json && sources.states == NO_NAME)
        return config_fail(key, binding->error,
                           "the model has no output with a state for each token");
    embedder->is_pooled = sources.states == NO_NAME ||
                          (sources.vectors != NO_NAME && !key.json && !pooling->skips_prompt);
    embedder->pooler.output = embedder->is_pooled ? sources.vectors : sources.states;
    if (embedder->is_pooled || !is_text) {
        *pooling = (struct pooling){1, {POOLING_CLS}};
        embedder->modules.layer_count = 0;
    } else if (!key.json && pooling->count == 0) {
        *pooling = (struct pooling){1, {POOLING_MEAN}};
        text_puts(binding->warnings,
                  "its files do not say how to pool, so a text's vector is the mean of its tokens; "
                  "set text.pooling to \"mean\" or \"cls\", as the model's card says\n");
    }
    if (!pooling_read(key, pooling, binding->error))
        return false;
    embedder->pooling_name = embedder->is_pooled ? "model" : POOLING_NAMES[pooling->modes[0]];
    for (int i = 1; i < pooling->count; i++)
        embedder->pooling_name = arena_printf(binding->arena, "%s+%s", embedder->pooling_name,
                                              POOLING_NAMES[pooling->modes[i]]);
    return true;
}

static bool load_layers(struct embedder *embedder, const struct binding *binding)
{
    struct modules *modules = &embedder->modules;
    embedder->state_width =
        state_width(output_port(binding->pipeline, embedder->pooler.output), embedder->is_pooled);
    embedder->width = embedder->most_width = embedder->pooler.width =
        modules->pooling.count * embedder->state_width;
    for (int i = 0; i < modules->layer_count; i++) {
        struct dense_layer *layer = &modules->layers[i];
        if (layer->folder && layer->inputs != embedder->width)
            return error_fail(binding->error, ERROR_INVALID,
                              "%s: the Dense module takes %d numbers, but is given %" PRId64,
                              layer->folder, layer->inputs, embedder->width);
        if (!layer_load(layer, binding->arena, binding->error))
            return false;
        embedder->width = layer->folder ? layer->outputs : embedder->width;
        embedder->most_width = max_i64(embedder->most_width, embedder->width);
    }
    modules->kept_width = (int)min_i64(modules->kept_width ?: INT32_MAX, embedder->width);
    return true;
}

/* ---- Binding --------------------------------------------------------------------------------- */

static int add_fact(const struct binding *binding, struct port port)
{
    return pipeline_add_fact(binding->pipeline, binding->arena, WHOLE_PIPELINE, port);
}

/* A picture has neither count, so it gets a value that nothing gives. */
static int find_counts(const struct binding *binding, const char *name)
{
    int fact = pipeline_find_fact(binding->pipeline, WHOLE_PIPELINE, name);
    return fact != NO_VALUE
               ? fact
               : add_fact(binding, (struct port){"", DTYPE_I64, {1, {-1}}, .is_optional = true});
}

static void add_input(struct pipeline_step *step, int value, struct arena *arena)
{
    int *inputs = arena_new(arena, int, step->input_count + 1);
    memcpy(inputs, step->inputs, step->input_count * sizeof *inputs);
    inputs[step->input_count++] = value;
    step->inputs = inputs;
}

static void add_steps(const struct embedder *embedder, const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    int source = pipeline_output(pipeline, embedder->pooler.output);
    int inputs[] = {source, find_counts(binding, FACT_TOKEN_COUNTS),
                    find_counts(binding, FACT_PROMPT_COUNTS)};
    int pooled =
        add_fact(binding, (struct port){"pooled", DTYPE_F32, {2, {-1, embedder->pooler.width}}});
    struct pipeline_step step = pipeline->steps[pipeline->links[source].step];
    if (step.has_lengths) {
        add_input(&step, inputs[PROMPT_COUNTS], binding->arena);
        step.output_count = 1;
        step.outputs = &pooled;
        step.pooler = &embedder->pooler;
    } else {
        step =
            (struct pipeline_step){3, 1, inputs, &pooled, .run = pool_rows, embedder, STAGE_WRITE};
    }
    pipeline_add_step(pipeline, binding->arena, step);

    int given[] = {
        pooled, add_fact(binding, (struct port){FACT_DIMENSIONS, DTYPE_I64, .is_optional = true}),
        add_fact(binding, (struct port){FACT_NORMALIZE, DTYPE_BOOL, .is_optional = true})};
    int embedding = add_fact(
        binding, (struct port){FACT_EMBEDDING, DTYPE_F32, {2, {-1, embedder->modules.kept_width}}});
    pipeline_add_step(
        pipeline, binding->arena,
        (struct pipeline_step){3, 1, given, &embedding, .run = finish, embedder, STAGE_WRITE});
}

/* Tells the model's step the length of each row, if the tokenizer makes all of its inputs. */
static void give_lengths(const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    for (int i = 0; i < pipeline->inputs.count; i++)
        if (pipeline->links[i].step == NO_STEP)
            return;
    int counts = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TOKEN_COUNTS);
    pipeline->ports[counts].is_optional = true; /* as a request may give the tensors itself */
    struct pipeline_step *step =
        &pipeline->steps[pipeline->links[pipeline_output(pipeline, 0)].step];
    add_input(step, counts, binding->arena);
    step->has_lengths = true;
}

static bool check(struct config_value block, struct error *error)
{
    return pooling_read(config_get(block, "pooling"), &(struct pooling){0}, error) &&
           config_bool(config_get(block, "normalize"), &(bool){0}, error);
}

static bool bind_none(struct config_value block, bool is_needed, struct error *error)
{
    for (const char *const *key = CONFIG_NAMES("pooling", "normalize"); *key; key++)
        if (config_get(block, *key).json)
            return config_fail(config_get(block, *key), error, "the model makes no embeddings");
    return !is_needed ||
           error_fail(error, ERROR_INVALID,
                      "to extract features, the model needs an output of floats, such as "
                      "last_hidden_state, whose last axis has a fixed size");
}

static bool bind(struct config_value block, const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    bool is_text = pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TEXTS) != NO_VALUE;
    if (is_text && binding->runs_texts)
        give_lengths(binding);

    bool is_sure =
        pipeline->task == (is_text ? TASK_FEATURE_EXTRACTION : TASK_IMAGE_FEATURE_EXTRACTION);
    struct sources sources = {NO_NAME, NO_NAME};
    if (is_sure || (is_text && pipeline->task == TASK_NONE))
        sources = find_sources(pipeline, is_text, is_sure || config_get(block, "pooling").json);
    if (sources.states == NO_NAME && sources.vectors == NO_NAME)
        return bind_none(block, is_sure, binding->error);

    struct embedder *embedder = arena_new(binding->arena, struct embedder, 1);
    struct config_value normalize = config_get(block, "normalize");
    embedder->pooler.pool = pool;
    embedder->normalizes_last = normalize.json;
    if (!modules_read(is_text ? binding->folder : NULL, &embedder->modules, binding->arena,
                      binding->error) ||
        !config_bool(normalize, &embedder->modules.normalizes, binding->error) ||
        !choose_pooling(embedder, sources, is_text, block, binding) ||
        !load_layers(embedder, binding))
        return false;
    add_steps(embedder, binding);
    return true;
}

const struct processor EMBEDDING_PROCESSOR = {"text", check, bind};
