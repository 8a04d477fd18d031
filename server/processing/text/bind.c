/* The `text` processor: reads its block, and joins a model's tokenizer to the model's inputs. */
#include "server/processing/processor.h"
#include "server/processing/text/rows.h"
#include "server/processing/text/tokenizer/tokenizer.h"

#include <limits.h>

/* For a model whose files give no limit. */
enum { USUAL_MAX_TOKENS = 512 };

/* Its strings belong to the document. */
struct text_config {
    int max_tokens; /* or 0 */
    bool truncate, lowercase;
    const char *prompt;
    json_t *prompts;
};

static bool read_config(struct config_value block, struct text_config *config, struct error *error)
{
    /* The last two are the embedding's. */
    static const char *const KEYS[] = {"max_tokens", "truncate", "lowercase", "prompt",
                                       "prompts",    "pooling",  "normalize", NULL};
    struct config_value prompts = config_get(block, "prompts");
    *config = (struct text_config){.truncate = true, .prompt = "", .prompts = prompts.json};
    if (!config_object(block, KEYS, error) || !config_object(prompts, NULL, error))
        return false;
    const char *name;
    json_t *unused;
    json_object_foreach(prompts.json, name, unused)
        if (!config_string(config_get(prompts, name), &(const char *){NULL}, error))
            return false;
    return config_int(config_get(block, "max_tokens"), 1, INT_MAX / 2, &config->max_tokens,
                      error) &&
           config_bool(config_get(block, "truncate"), &config->truncate, error) &&
           config_bool(config_get(block, "lowercase"), &config->lowercase, error) &&
           config_string(config_get(block, "prompt"), &config->prompt, error);
}

static bool check(struct config_value block, struct error *error)
{
    return read_config(block, &(struct text_config){0}, error);
}

/* ---- The model ------------------------------------------------------------------------------- */

/* Transformers' names, and those of TensorFlow's BERT. */
static const char *const ROLE_NAMES[ROLE_COUNT][3] = {
    [ROLE_IDS] = {"input_ids", "input_word_ids"},
    [ROLE_MASK] = {"attention_mask", "input_mask"},
    [ROLE_TYPES] = {"token_type_ids", "segment_ids", "input_type_ids"},
    [ROLE_POSITIONS] = {"position_ids"},
};

static int find_input(const struct pipeline *pipeline, enum token_role role)
{
    for (int i = 0; i < COUNT_OF(ROLE_NAMES[role]) && ROLE_NAMES[role][i]; i++) {
        int value = names_find(&pipeline->inputs, span_of(ROLE_NAMES[role][i]));
        if (value != NO_NAME)
            return value;
    }
    return NO_VALUE;
}

/* Fills in the state's inputs, and their values. */
static bool find_inputs(const struct pipeline *pipeline, struct text_state *state, int *values,
                        struct error *error)
{
    for (enum token_role role = 0; role < ROLE_COUNT; role++) {
        int value = find_input(pipeline, role);
        if (value == NO_VALUE)
            continue;
        const struct port *port = &pipeline->ports[value];
        bool is_wide = port->dtype == DTYPE_I32 || port->dtype == DTYPE_I64;
        if ((port->shape.rank != 2 && port->shape.rank != RANK_UNKNOWN) ||
            (role == ROLE_MASK || role == ROLE_TYPES ? port->dtype == DTYPE_BYTES : !is_wide))
            return error_fail(error, ERROR_UNSUPPORTED,
                              "input '%s' is %s %s, and not INT32 or INT64 [batch, sequence]",
                              port->name, dtype_name(port->dtype), shape_string(&port->shape));
        if (port->shape.rank == 2 && port->shape.dims[1] > 0)
            state->fixed_length = port->shape.dims[1];
        values[state->input_count] = value;
        state->inputs[state->input_count++] = (struct token_input){role, *port};
    }
    state->info.ids = find_input(pipeline, ROLE_IDS);
    state->info.mask = find_input(pipeline, ROLE_MASK);
    state->info.types = find_input(pipeline, ROLE_TYPES);
    return true;
}

static int settle_limit(const struct binding *binding, const struct text_config *config,
                        const struct text_state *state)
{
    const struct tokenizer *tokenizer = state->info.tokenizer;
    int64_t most = min_i64(tokenizer->position_count ?: INT_MAX, state->fixed_length ?: INT_MAX);
    if (config->max_tokens > most)
        text_printf(binding->warnings, "text.max_tokens is %d, but the model takes only %d\n",
                    config->max_tokens, (int)most);
    int usual = tokenizer->max_tokens ?: most < INT_MAX ? (int)most : USUAL_MAX_TOKENS;
    return (int)min_i64(config->max_tokens ?: usual, most);
}

static void keep_prompts(struct arena *arena, const struct text_config *config,
                         struct text_state *state)
{
    size_t count = json_object_size(config->prompts), i = 0;
    const char **names = arena_new(arena, const char *, count), *name;
    json_t *prompt;
    state->prompt = span_of(arena_printf(arena, "%s", config->prompt));
    state->prompts = arena_new(arena, struct span, count);
    json_object_foreach(config->prompts, name, prompt) {
        names[i] = arena_printf(arena, "%s", name);
        state->prompts[i++] = span_of(arena_printf(arena, "%s", json_string_value(prompt) ?: ""));
    }
    state->prompt_names = names_index(names, (int)count, sizeof *names, arena);
}

/* ---- The pipeline ---------------------------------------------------------------------------- */

static int add_fact(const struct binding *binding, struct text_fact fact, bool is_optional)
{
    struct port port = {fact.name, fact.dtype, {fact.rank, {-1, 2}}, .is_optional = is_optional};
    return pipeline_add_fact(binding->pipeline, binding->arena, WHOLE_PIPELINE, port);
}

static void add_steps(const struct binding *binding, const struct text_state *state,
                      const int *model_inputs)
{
    int given[IN_COUNT], made[OUT_COUNT];
    for (int i = 0; i < IN_COUNT; i++)
        given[i] = add_fact(binding, GIVEN_FACTS[i], i != IN_TEXTS);
    for (int i = 0; i < OUT_COUNT; i++)
        made[i] = add_fact(binding, MADE_FACTS[i], false);
    int tokens = add_fact(binding, (struct text_fact){FACT_TOKENS, DTYPE_BYTES, 1}, false);
    struct pipeline_step steps[] = {
        {IN_COUNT, OUT_COUNT, given, made, .run = make_rows},
        {OUT_TOKEN_COUNTS + 1, state->input_count, made, model_inputs, .run = pad_rows},
        {1, 1, &made[OUT_TOKEN_IDS], &tokens, .run = spell_tokens},
    };
    for (int i = 0; i < COUNT_OF(steps); i++) {
        steps[i].state = state;
        steps[i].stage = STAGE_DECODE;
        pipeline_add_step(binding->pipeline, binding->arena, steps[i]);
    }
}

static bool bind_tokenizer(const struct binding *binding, const struct text_config *config)
{
    struct text_state *state = arena_new(binding->arena, struct text_state, 1);
    struct text_info *info = &state->info;
    int model_inputs[ROLE_COUNT];
    if (!find_inputs(binding->pipeline, state, model_inputs, binding->error) ||
        !(info->tokenizer =
              tokenizer_load(binding->folder, config->lowercase, binding->arena, binding->error)))
        return false;
    info->max_tokens = settle_limit(binding, config, state);
    info->truncate = config->truncate;
    info->unknown_id = info->tokenizer->vocabulary.unknown_id;
    info->continuation = info->tokenizer->vocabulary.continuation;
    if (info->max_tokens <= info->tokenizer->templates->special_count)
        return error_fail(binding->error, ERROR_INVALID,
                          "a limit of %d tokens leaves no room for a text beside the special ones",
                          info->max_tokens);
    keep_prompts(binding->arena, config, state);
    add_steps(binding, state, model_inputs);
    return true;
}

static bool bind(struct config_value block, const struct binding *binding)
{
    struct error *error = binding->error;
    struct text_config config;
    if (!read_config(block, &config, error))
        return false;
    if (find_input(binding->pipeline, ROLE_IDS) == NO_VALUE)
        return !block.json ||
               config_fail(block, error, "the model takes no text, as it has no input 'input_ids'");
    bool is_meant_for_text = block.json || binding->pipeline->task != TASK_NONE;
    if (!binding->folder || !tokenizer_is_in(binding->folder)) {
        static const char LACK[] =
            "the model takes only token ids, as its folder has no "
            "tokenizer.json or vocab.txt; Transformers' AutoTokenizer writes "
            "one with save_pretrained()";
        if (is_meant_for_text && !block.json)
            text_printf(binding->warnings, "%s\n", LACK);
        return !block.json || config_fail(block, error, "%s", LACK);
    }
    if (bind_tokenizer(binding, &config))
        return true;
    /* Files that merely lie beside a model, whose clients send ids, do not keep it from loading. */
    if (is_meant_for_text || (error->code != ERROR_INVALID && error->code != ERROR_UNSUPPORTED))
        return false;
    text_printf(binding->warnings, "the model takes only token ids: %s\n", error->message);
    error->code = ERROR_NONE;
    return true;
}

const struct processor TEXT_PROCESSOR = {"text", check, bind};

const struct text_info *text_info_of(const struct pipeline *pipeline)
{
    const struct pipeline_step *step = pipeline_maker(
        pipeline, pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TOKEN_IDS), make_rows);
    return step ? &((const struct text_state *)step->state)->info : NULL;
}
