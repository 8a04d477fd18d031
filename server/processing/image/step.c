#include "server/processing/image/step.h"

#include "server/processing/image/layout.h"
#include "server/processing/processor.h"

#include <inttypes.h>
#include <stdatomic.h>

struct image_step {
    const char *input_name;
    struct image_transform transform;
    const struct image_transform *to_levels; /* if a GPU does the normalizing */
};

struct decoding {
    const struct image_transform *transform;
    const struct work *work;
    const struct span *files;
    int64_t count;
    struct image_plan *plans;
    struct tensor *tensor;
    int64_t request_bytes; /* that the request holds meanwhile */

    /* The first worker that fails sets the flag, and then owns the rest. */
    atomic_bool has_failed;
    int64_t failed_index;
    struct error error;
    bool was_refused;
};

/* ---- Decoding -------------------------------------------------------------------------------- */

static bool blame_image(const struct decoding *decoding, int64_t index)
{
    struct error *error = decoding->work->error;
    if (error->code == ERROR_UNSUPPORTED)
        error->code = ERROR_MEDIA_TYPE;
    if (decoding->count > 1)
        error_prefix(error, "image %" PRId64 " of %" PRId64, index + 1, decoding->count);
    return false;
}

static bool plan_one(const struct decoding *decoding, int64_t index, struct image_plan *plan)
{
    const struct work *work = decoding->work;
    struct span file = decoding->files[index];
    return team_goes_on(work->team, work->error) &&
           (image_plan(plan, decoding->transform, file.data, file.size,
                       work->settings->max_image_pixels, work->error) ||
            blame_image(decoding, index));
}

/* Sizes the tensor from the first file, before anything is allocated for the others. */
static bool allocate(struct decoding *decoding, const struct image_plan *first)
{
    const struct work *work = decoding->work;
    int64_t count = decoding->count, limit = work->settings->max_tensor_bytes;
    if (count > 1 && !decoding->transform->has_batch_axis)
        return error_fail(work->error, ERROR_INVALID,
                          "it has no batch axis, and so takes one image, not %" PRId64, count);
    if ((int64_t)first->row_bytes > limit / count)
        return error_fail(work->error, ERROR_LIMIT,
                          "%" PRId64 " images of shape %s take more than %" PRId64
                          " bytes (--max-tensor-bytes)",
                          count, shape_string(&first->shape), limit);
    *decoding->tensor = (struct tensor){decoding->transform->dtype, first->shape,
                                        arena_alloc(work->arena, count, first->row_bytes)};
    if (decoding->transform->has_batch_axis)
        decoding->tensor->shape.dims[0] = count;
    return (decoding->tensor->data &&
            (decoding->plans = arena_alloc(work->arena, count, sizeof *first))) ||
           error_no_memory(work->error);
}

static bool plan_all(struct decoding *decoding)
{
    struct image_plan first;
    if (!plan_one(decoding, 0, &first) || !allocate(decoding, &first))
        return false;
    struct image_plan *plans = decoding->plans;
    plans[0] = first;
    for (int64_t i = 1; i < decoding->count; i++) {
        if (!plan_one(decoding, i, &plans[i]))
            return false;
        if (!shape_equal(&plans[i].shape, &first.shape))
            return error_fail(decoding->work->error, ERROR_INVALID,
                              "image %" PRId64 " gives the shape %s, but the first gives %s; send "
                              "them in separate requests, or set a size in the model's config",
                              i + 1, shape_string(&plans[i].shape), shape_string(&first.shape));
    }
    return true;
}

static void convert_one(void *context, int64_t index, int lane)
{
    (void)lane;
    struct decoding *decoding = context;
    if (atomic_load(&decoding->has_failed))
        return;
    const struct image_plan *plan = &decoding->plans[index];
    char *row = (char *)decoding->tensor->data + index * plan->row_bytes;
    struct error error;
    int64_t paid_bytes = (int64_t)(plan->decode_bytes - plan->file.scratch_bytes);
    struct budget_job job = {max_i64(decoding->request_bytes - paid_bytes, 0), paid_bytes};
    struct budget_job *outer = budget_switch(&job);
    bool ok = image_convert(plan, decoding->transform, row, decoding->work->team, &error);
    budget_switch(outer);
    if (!ok && !atomic_exchange(&decoding->has_failed, true)) {
        decoding->was_refused = job.was_refused;
        decoding->failed_index = index;
        decoding->error = error;
    }
}

/* The codecs allocate for themselves, so their room is taken first: for as many as there is room.
 */
static bool convert_all(struct decoding *decoding)
{
    const struct work *work = decoding->work;
    int64_t largest = 1;
    for (int64_t i = 0; i < decoding->count; i++)
        largest = max_i64(largest, (int64_t)decoding->plans[i].decode_bytes);
    struct team team = *work->team;
    team.threads = (int)clamp_i64(budget_room_bytes() / 2 / largest, 1,
                                  min_i64(decoding->count, team_lanes(&team)));
    struct account *account = work->arena->account;
    decoding->request_bytes = (account ? account->held_bytes : 0) + largest;
    if (!budget_take(account, team.threads * largest))
        return error_no_memory(work->error);
    team_for(&team, decoding->count, convert_one, decoding);
    budget_give(account, team.threads * largest);
    if (!team_goes_on(&team, work->error))
        return false;
    if (!decoding->has_failed)
        return true;
    if (account)
        account->was_refused = decoding->was_refused;
    *work->error = decoding->error;
    return blame_image(decoding, decoding->failed_index);
}

static bool place_all(const struct decoding *decoding, struct tensor *placement)
{
    double *row = arena_alloc(decoding->work->arena, decoding->count, PLACED_COUNT * sizeof *row);
    *placement = (struct tensor){DTYPE_F64, {2, {decoding->count, PLACED_COUNT}}, row};
    for (int64_t i = 0; row && i < decoding->count; i++, row += PLACED_COUNT) {
        const struct image_plan *plan = &decoding->plans[i];
        row[PLACED_WIDTH] = plan->original.width;
        row[PLACED_HEIGHT] = plan->original.height;
        row[PLACED_SCALE_X] = plan->scale_x;
        row[PLACED_SCALE_Y] = plan->scale_y;
        row[PLACED_OFFSET_X] = plan->offset_x;
        row[PLACED_OFFSET_Y] = plan->offset_y;
    }
    return row || error_no_memory(decoding->work->error);
}

/* A file of 16 bits a sample has more levels than a byte. One that is broken fails later. */
static bool are_all_shallow(const struct decoding *decoding)
{
    for (int64_t i = 0; i < decoding->count; i++) {
        struct image_file file;
        if (!image_probe(&file, decoding->files[i].data, decoding->files[i].size, INT64_MAX,
                         &(struct error){0}) ||
            file.is_deep)
            return false;
    }
    return true;
}

static bool decode(const void *state, const struct tensor *in, struct tensor *out,
                   const struct work *work)
{
    const struct image_step *step = state;
    struct decoding decoding = {&step->transform, work, in->data, tensor_count(in), .tensor = out};
    if (work->may_give_levels && are_all_shallow(&decoding))
        decoding.transform = step->to_levels;
    bool ok = decoding.count > 0
                  ? plan_all(&decoding) && convert_all(&decoding) && place_all(&decoding, &out[1])
                  : error_fail(work->error, ERROR_INVALID, "the shape %s holds no image",
                               shape_string(&in->shape));
    return ok || error_wrap(work->error, "input '%s'", step->input_name);
}

const struct image_transform *image_transform_of(const struct pipeline *pipeline, int input)
{
    const struct pipeline_step *step = pipeline_maker(pipeline, input, decode);
    return step ? &((const struct image_step *)step->state)->transform : NULL;
}

int pipeline_image_input(const struct pipeline *pipeline)
{
    for (int i = 0; i < pipeline->inputs.count; i++)
        if (image_transform_of(pipeline, i))
            return i;
    return NO_VALUE;
}

/* ---- Binding --------------------------------------------------------------------------------- */

/* NULL unless a GPU is better off with this input as bytes. A run has at most one such. */
static const struct image_levels *offer_levels(const struct binding *binding, int input,
                                               struct image_step *state)
{
    enum { TRIAL_IMAGES = 8 };
    const struct image_transform *transform = &state->transform;
    bool is_open = binding->model && transform->dtype != DTYPE_U8;
    for (int i = 0; i < binding->pipeline->step_count; i++)
        is_open &= !binding->pipeline->steps[i].levels;
    struct image_levels levels = {input, layout_axes(transform->config.layout).channels,
                                  transform->levels};
    struct shape shape;
    image_usual_shape(transform, &shape);
    if (binding->has_rows)
        shape.dims[0] = TRIAL_IMAGES;
    if (!is_open || !model_confirm_levels(binding->model, &levels, &shape))
        return NULL;
    struct image_transform to_levels = image_transform_to_levels(transform);
    state->to_levels = arena_copy(binding->arena, &to_levels, sizeof to_levels);
    levels.values = arena_copy(binding->arena, transform->levels, sizeof transform->levels);
    return arena_copy(binding->arena, &levels, sizeof levels);
}

/* False, with `problem` set, if the input takes no images. It has a step either way. */
static bool bind_input(const struct binding *binding, const struct image_config *config, int input,
                       struct error *problem)
{
    struct pipeline *pipeline = binding->pipeline;
    struct arena *arena = binding->arena;
    struct image_step state = {pipeline->ports[input].name};
    bool ok = image_transform_bind(&state.transform, config, &pipeline->ports[input], problem);
    const struct image_levels *levels = ok ? offer_levels(binding, input, &state) : NULL;
    int files = pipeline_add_fact(pipeline, arena, input,
                                  (struct port){FACT_FILES, DTYPE_BYTES, {1, {-1}}});
    int placement = pipeline_add_fact(
        pipeline, arena, input,
        (struct port){FACT_PLACEMENT, DTYPE_F64, {2, {-1, PLACED_COUNT}}, .is_optional = true});
    pipeline_add_step(pipeline, arena,
                      (struct pipeline_step){
                          1, 2, &files, (int[]){input, placement}, .run = ok ? decode : step_refuse,
                          .state = ok ? arena_copy(arena, &state, sizeof state)
                                      : arena_printf(arena, "%s", problem->message),
                          .stage = STAGE_DECODE, .levels = levels});
    return ok;
}

static bool bind(struct config_value block, const struct binding *binding)
{
    const struct pipeline *pipeline = binding->pipeline;
    struct image_config config = {0};
    if (!image_config_read(block, &config, binding->error))
        return false;
    /* Backwards, so that the message that is kept is of the first input that looks like images. */
    struct error likeliest = {ERROR_INVALID, "the model has no input of numbers"}, problem;
    int bound = NO_VALUE, last = pipeline->inputs.count - 1;
    for (int i = last; i >= 0; i--) {
        if (pipeline->ports[i].dtype == DTYPE_BYTES)
            continue;
        if (bind_input(binding, &config, i, &problem))
            bound = bound == NO_VALUE ? i : bound;
        else if (pipeline->ports[i].shape.rank >= 3 || i == last)
            likeliest = problem;
    }
    if (!config.present)
        return true;
    if (bound == NO_VALUE)
        return config_fail(block, binding->error, "%s", likeliest.message);
    /* A model that normalizes for itself does want these levels, so this is not an error. */
    if (dtype_in(pipeline->ports[bound].dtype, DTYPES_FLOAT) && !config.normalization_given &&
        !config_get(block, "preset").json)
        text_printf(binding->warnings,
                    "\"image\" has no preset, scale, mean or std, so input '%s' gets levels from 0 "
                    "to 255; if that is meant, say so with \"scale\": 1\n",
                    pipeline->ports[bound].name);
    return true;
}

static bool check(struct config_value block, struct error *error)
{
    return image_config_read(block, &(struct image_config){0}, error);
}

const struct processor IMAGE_PROCESSOR = {"image", check, bind};
