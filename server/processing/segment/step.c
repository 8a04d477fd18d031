/* The step that makes the facts of segment.h. */
#include "server/processing/findings/classes.h"
#include "server/processing/segment/grid.h"
#include "server/processing/segment/mask.h"
#include "server/processing/segment/segment.h"

#include <math.h>

enum { IN_THRESHOLD = FRAME_INPUT_COUNT, IN_OUTPUT, IN_COUNT };
enum { OUT_MASKS = FOUND_OWN, OUT_COUNT };

#define MASK_THRESHOLD 0.5

struct segmenter {
    struct frame_source source;
    struct classifier classes;
    struct port port;
};

/* ---- Grids ----------------------------------------------------------------------------------- */

/* How likely it is that an output of four axes has its classes on this one, which is 1 or 3. */
static int likelihood(const struct segmenter *segmenter, const struct frame *frame,
                      const int64_t *dims, int axis)
{
    const int64_t *size = dims + (axis == 1 ? 2 : 1);
    int64_t height = frame->axes[AXIS_Y].tensor, width = frame->axes[AXIS_X].tensor;
    bool is_in_proportion = llabs(size[0] * width - size[1] * height) < max_i64(width, height);
    return 4 * (dims[axis] == classes_named(&segmenter->classes)) + 2 * is_in_proportion +
           ((axis == 1) == (segmenter->source.layout.width > segmenter->source.layout.channels));
}

static bool lay_out_axes(struct grid *grid, const struct segmenter *segmenter,
                         const struct frame *frame, int64_t image_count, struct error *error)
{
    struct shape shape = grid->tensor->shape;
    int64_t *dims = shape.dims, strides[MAX_RANK];
    /* Supply the axis of the images, or of the classes, that a lone one may go without. */
    if (shape.rank == 2)
        shape = (struct shape){4, {1, 1, dims[0], dims[1]}};
    else if (shape.rank == 3 && segmenter->source.layout.batch < 0)
        shape = (struct shape){4, {1, dims[0], dims[1], dims[2]}};
    bool has_classes = shape.rank == 4;
    if (shape.rank == 3)
        shape = (struct shape){4, {dims[0], 1, dims[1], dims[2]}};
    if (shape.rank != 4 || dims[0] != image_count || shape_count(&shape) == 0 ||
        grid->tensor->dtype == DTYPE_BYTES)
        return error_fail(error, ERROR_INVALID,
                          "output '%s' has the shape %s, which is no grid of scores or classes for "
                          "each image",
                          grid->port->name, shape_string(&grid->tensor->shape));
    bool is_last = has_classes &&
                   likelihood(segmenter, frame, dims, 3) > likelihood(segmenter, frame, dims, 1);
    int y = is_last ? 1 : 2, classes = is_last ? 3 : 1;
    shape_strides(&shape, strides);
    for (int axis = 0; axis < 2; axis++) {
        grid->lengths[axis] = dims[y + (axis == AXIS_X)];
        grid->strides[axis] = strides[y + (axis == AXIS_X)];
    }
    grid->class_count = dims[classes];
    grid->class_stride = strides[classes];
    return true;
}

static bool lay_out(struct grid *grid, const struct segmenter *segmenter, const struct tensor *in,
                    struct error *error)
{
    const struct classifier *classes = &segmenter->classes;
    const struct port *port = &segmenter->port;
    struct frame frame = frame_of(&segmenter->source, in, 0);
    *grid = (struct grid){GRID_SCORES, port, &in[IN_OUTPUT]};
    if (!lay_out_axes(grid, segmenter, &frame, frame_count(in), error))
        return false;
    if (grid->class_count > 1 && port->is_ranked)
        return error_fail(error, ERROR_INVALID, RANKED_REASON, port->name);
    if (grid->class_count > 1)
        return classes->activation != SCORES_SIGMOID
                   ? classes_check(classes, grid->class_count, port, error)
                   : error_fail(error, ERROR_INVALID,
                                "each pixel goes to one class, so classify.activation cannot be "
                                "\"sigmoid\"; use :predict for classes that overlap");
    if (port->is_ranked || (!dtype_in(grid->tensor->dtype, DTYPES_FLOAT) && !port->scale)) {
        grid->kind = GRID_CLASSES;
        grid->class_count = MAX_CHOSEN_CLASSES;
        return true;
    }
    double least = findings_option_or(&in[IN_THRESHOLD], MASK_THRESHOLD);
    bool is_probability = classes->activation == SCORES_AS_THEY_ARE ||
                          (classes->activation == SCORES_AUTO && port->is_probability);
    grid->kind = GRID_FOREGROUND;
    grid->class_count = 2;
    grid->level = (float)(is_probability ? least : log(least / (1 - least)));
    return classes_named(classes) == 2 || classes_check(classes, 1, port, error);
}

/* ---- Masks ----------------------------------------------------------------------------------- */

struct painter {
    const struct frame *frame;
    int64_t first_class; /* those before it get no mask */
    struct mask **masks; /* for each class; NULL until it has a pixel */
    struct arena scratch;
    struct error *error;
};

static bool paint_row(void *context, int y, const int32_t *classes)
{
    struct painter *painter = context;
    int width = painter->frame->axes[AXIS_X].original;
    for (int x = 0, end = 0; x < width; x = end) {
        while (end < width && classes[end] == classes[x])
            end++;
        if (classes[x] < painter->first_class)
            continue;
        struct mask **mask = &painter->masks[classes[x]];
        if (!*mask) {
            if (!(*mask = arena_new(&painter->scratch, struct mask, 1)))
                return error_no_memory(painter->error);
            mask_start(*mask, width, painter->frame->axes[AXIS_Y].original,
                       painter->scratch.account);
        }
        mask_add_run(*mask, y, x, end - x);
        if ((*mask)->file.failed)
            return error_no_memory(painter->error);
    }
    return true;
}

static bool keep_mask(struct tensor *out, struct mask *mask, const struct work *work)
{
    mask_finish(mask);
    const struct text *file = &mask->file;
    struct span kept = {file->failed ? NULL : arena_copy(work->arena, file->data, file->length),
                        file->length};
    return kept.data ? team_goes_on(work->team, work->error) &&
                           findings_append(&out[OUT_MASKS], &kept, work)
                     : error_no_memory(work->error);
}

static bool add_masks(struct tensor *out, const struct classifier *classes, const struct grid *grid,
                      int64_t image, const struct frame *frame, const struct work *work)
{
    /* The background of a lone score has a mask only if it has a label. */
    struct painter painter = {frame, grid->kind == GRID_FOREGROUND && classes_named(classes) < 2,
                              .scratch.account = work->arena->account, .error = work->error};
    if (!(painter.masks = arena_new(&painter.scratch, struct mask *, grid->class_count)))
        return error_no_memory(work->error);
    bool ok = grid_classify(grid, frame, paint_row, &painter, work);
    for (int64_t class = 0; class < grid->class_count; class ++) {
        struct mask *mask = painter.masks[class];
        if (!mask)
            continue;
        ok = ok && keep_mask(out, mask, work) &&
             findings_add(out, image, class_name(classes, class - painter.first_class, work->arena),
                          work);
        text_free(&mask->file);
    }
    arena_free(&painter.scratch);
    return ok;
}

static bool segment(const void *state, const struct tensor *in, struct tensor *out,
                    const struct work *work)
{
    const struct segmenter *segmenter = state;
    struct grid grid;
    if (!lay_out(&grid, segmenter, in, work->error) || !findings_start(out, frame_count(in), work))
        return false;
    out[OUT_MASKS] = (struct tensor){DTYPE_BYTES, {1}};
    for (int64_t image = 0; image < frame_count(in); image++) {
        struct frame frame = frame_of(&segmenter->source, in, image);
        grid.first = image * (tensor_count(grid.tensor) / frame_count(in));
        if (!add_masks(out, &segmenter->classes, &grid, image, &frame, work))
            return false;
    }
    return true;
}

/* ---- Binding --------------------------------------------------------------------------------- */

/* torchvision has an auxiliary output beside its own. */
static bool choose_output(int *output, const struct pipeline *pipeline, struct error *error)
{
    for (int i = 0; *output == NO_NAME && i < pipeline->outputs.count; i++) {
        const struct port *port = &pipeline->ports[pipeline_output(pipeline, i)];
        bool is_main = strcmp(port->name, "out") == 0 || strcmp(port->name, "logits") == 0;
        if (pipeline->outputs.count == 1 || (is_main && port->shape.rank == 4))
            *output = i;
    }
    return *output != NO_NAME ||
           error_fail(
               error, ERROR_INVALID,
               "set classify.output to the one of %s that has a score for each class at each "
               "point; masks of instances are not made",
               names_string(&pipeline->outputs));
}

/* A grid with a score for each label. Any other may as well be depths, features or a picture. */
static bool is_evident(const struct segmenter *segmenter)
{
    const struct shape *shape = &segmenter->port.shape;
    int64_t named = classes_named(&segmenter->classes);
    return named > 1 && shape->rank == 4 && shape->dims[2] != 1 &&
           ((shape->dims[1] == named && shape->dims[3] != 1) ||
            (shape->dims[3] == named && shape->dims[1] != 1));
}

static void add_step(const struct segmenter *segmenter, const struct binding *binding,
                     const struct error *problem)
{
    int inputs[IN_COUNT] = {FRAME_INPUTS(segmenter->source),
                            findings_option(binding, FACT_MASK_THRESHOLD, DTYPE_F64),
                            pipeline_output(binding->pipeline, segmenter->classes.output)};
    int outputs[OUT_COUNT] = {findings_result(binding, FACT_FOUND_COUNTS, DTYPE_I64),
                              findings_result(binding, FACT_FOUND_LABELS, DTYPE_BYTES),
                              findings_result(binding, FACT_MASKS, DTYPE_BYTES)};
    findings_add_step(
        binding,
        (struct pipeline_step){IN_COUNT, OUT_COUNT, inputs, outputs, .run = segment, segmenter},
        problem);
}

static bool bind(struct config_value block, const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    if (pipeline->task != TASK_NONE && pipeline->task != TASK_IMAGE_SEGMENTATION)
        return true;
    struct segmenter *segmenter = arena_new(binding->arena, struct segmenter, 1);
    struct error problem;
    if (!classes_bind(&segmenter->classes, block, binding))
        return false;
    bool ok = (frame_source_find(&segmenter->source, pipeline, &problem) &&
               choose_output(&segmenter->classes.output, pipeline, &problem)) ||
              error_wrap(&problem, "images cannot be segmented");
    if (ok)
        segmenter->port = pipeline->ports[pipeline_output(pipeline, segmenter->classes.output)];
    if (pipeline->task == TASK_NONE && !is_evident(segmenter))
        return true;
    pipeline->task = TASK_IMAGE_SEGMENTATION;
    add_step(segmenter, binding, ok ? NULL : &problem);
    return true;
}

const struct processor SEGMENT_PROCESSOR = {"classify", classes_check_block, bind};
