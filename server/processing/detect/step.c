/* The step that makes the facts of detect.h. */
#include "server/processing/detect/boxes.h"
#include "server/processing/detect/detect.h"

#include <fnmatch.h>
#include <inttypes.h>

enum { IN_THRESHOLD = FRAME_INPUT_COUNT, IN_IOU, IN_MAX_BOXES, IN_OUTPUTS };
enum { IN_COUNT = IN_OUTPUTS + ROLE_COUNT };
enum { OUT_SCORES = FOUND_OWN, OUT_BOXES, OUT_COUNT };

static bool add_boxes(struct tensor *out, const struct detector *detector, int64_t image,
                      const struct boxes *boxes, const struct work *work)
{
    for (int64_t i = 0; i < boxes->count; i++) {
        const struct box *box = &boxes->items[i];
        if (!findings_add(out, image, class_name(&detector->classes, box->class, work->arena),
                          work) ||
            !findings_append(&out[OUT_SCORES], &box->score, work) ||
            !findings_append(&out[OUT_BOXES], box->corners, work))
            return false;
    }
    return true;
}

static bool detect(const void *state, const struct tensor *in, struct tensor *out,
                   const struct work *work)
{
    const struct detector *detector = state;
    struct frame frame = frame_of(&detector->source, in, 0);
    struct detector_run run = {
        &in[IN_OUTPUTS], frame_count(in), {frame.axes[AXIS_Y].tensor, frame.axes[AXIS_X].tensor}};
    struct sheet sheet;
    if (!sheet_lay_out(&sheet, detector, &run, work->error) ||
        !findings_start(out, run.image_count, work))
        return false;
    sheet.threshold = findings_option_or(&in[IN_THRESHOLD], sheet.threshold);
    sheet.iou = findings_option_or(&in[IN_IOU], sheet.iou);
    if (in[IN_MAX_BOXES].dtype != DTYPE_NONE)
        sheet.max_boxes = tensor_get_int(&in[IN_MAX_BOXES], 0);
    out[OUT_SCORES] = (struct tensor){DTYPE_F32, {1}};
    out[OUT_BOXES] = (struct tensor){DTYPE_F32, {2, {0, 4}}};
    for (int64_t image = 0; image < run.image_count; image++) {
        struct boxes boxes;
        frame = frame_of(&detector->source, in, image);
        if (!boxes_find(&boxes, detector, &sheet, image, &frame, work) ||
            !add_boxes(out, detector, image, &boxes, work))
            return false;
    }
    return true;
}

/* ---- Binding --------------------------------------------------------------------------------- */

/* Where the file gives every size but the batch, the load can say what each request would. */
static bool check_shapes(const struct detector *detector, struct text *warnings,
                         struct error *error)
{
    struct tensor outputs[ROLE_COUNT] = {0};
    struct detector_run run = {outputs, 1, detector->source.fixed};
    bool is_known = run.size.height && run.size.width;
    for (int role = 0; role < ROLE_COUNT; role++) {
        struct shape *shape = &outputs[role].shape;
        outputs[role] = (struct tensor){detector->ports[role].dtype, detector->ports[role].shape};
        if (shape->rank > 0 && detector->ports[ROLE_BOXES].shape.rank == 3)
            shape->dims[0] = 1;
        is_known &= shape->rank != RANK_UNKNOWN && shape_is_valid(shape);
    }
    struct sheet sheet = {0};
    if (is_known && !sheet_lay_out(&sheet, detector, &run, error))
        return false;
    if (sheet.skipped_count)
        text_printf(warnings,
                    "each box has %" PRId64 " numbers after the scores of the %d labels; they are "
                    "taken to be a mask or points, and only :predict gives them\n",
                    sheet.skipped_count, detector->classes.labels.count);
    return true;
}

static bool names_nothing(const char *label)
{
    return !fnmatch("@(*background*|bg|no?object|n/a|none|unlabel*|\\?*|)", label,
                    FNM_EXTMATCH | FNM_CASEFOLD);
}

/* Some formats have a class for "nothing", which a list of labels may or may not include. */
static void check_labels(const struct detector *detector, struct text *warnings)
{
    const struct string_list *labels = &detector->classes.labels;
    const struct shape *scores = &detector->ports[ROLE_SCORES].shape;
    if (labels->count == 0)
        return;
    if ((detector->format == FORMAT_TORCHVISION || detector->format == FORMAT_TENSORFLOW) &&
        detector->classes.label_offset == NO_LABEL_OFFSET && !names_nothing(labels->items[0]))
        text_puts(warnings, "the first label is taken to name class 0, which in torchvision's and "
                            "TensorFlow's detectors is the background; set classify.label_offset "
                            "to 1 if it names class 1, or else to 0\n");
    if (detector->format == FORMAT_DETR && scores->rank == 3 &&
        scores->dims[2] == classes_named(&detector->classes) &&
        !names_nothing(labels->items[labels->count - 1]))
        text_puts(warnings, "the last label is taken to mean \"no object\"; if it names a real "
                            "class, set detect.format to \"detr_sigmoid\"\n");
}

static void add_step(const struct detector *detector, const struct binding *binding,
                     const struct error *problem)
{
    int inputs[IN_COUNT] = {FRAME_INPUTS(detector->source),
                            findings_option(binding, FACT_THRESHOLD, DTYPE_F64),
                            findings_option(binding, FACT_IOU, DTYPE_F64),
                            findings_option(binding, FACT_MAX_BOXES, DTYPE_I64)};
    for (int role = 0; role < ROLE_COUNT; role++)
        inputs[IN_OUTPUTS + role] =
            detector->values[detector->values[role] == NO_VALUE ? ROLE_BOXES : role];
    int outputs[OUT_COUNT] = {findings_result(binding, FACT_FOUND_COUNTS, DTYPE_I64),
                              findings_result(binding, FACT_FOUND_LABELS, DTYPE_BYTES),
                              findings_result(binding, FACT_FOUND_SCORES, DTYPE_F32),
                              findings_result(binding, FACT_BOXES, DTYPE_F32)};
    findings_add_step(
        binding,
        (struct pipeline_step){IN_COUNT, OUT_COUNT, inputs, outputs, .run = detect, detector},
        problem);
}

static bool bind(struct config_value block, const struct binding *binding)
{
    struct pipeline *pipeline = binding->pipeline;
    bool is_said = block.json || pipeline->task == TASK_OBJECT_DETECTION;
    if (pipeline->task != TASK_NONE && pipeline->task != TASK_OBJECT_DETECTION) {
        if (block.json)
            text_printf(binding->warnings, "\"detect\" has no effect, as the task is %s\n",
                        task_name(pipeline->task));
        return true;
    }
    struct detector *detector = arena_new(binding->arena, struct detector, 1);
    struct error problem;
    if (!detector_read(block, detector, binding->error) ||
        !classes_bind(&detector->classes, block, binding) ||
        !detector_take_outputs(block, detector, pipeline, binding->error))
        return false;
    bool takes_images = frame_source_find(&detector->source, pipeline, &problem);
    if (!is_said && !(takes_images && detector_is_evident(detector, pipeline)))
        return true;
    pipeline->task = TASK_OBJECT_DETECTION;
    pipeline->is_task_said = is_said;
    if (takes_images)
        detector_bind_side_inputs(detector, binding);
    bool ok = (takes_images && detector_settle(detector, pipeline, &problem) &&
               check_shapes(detector, binding->warnings, &problem)) ||
              error_wrap(&problem, "objects cannot be detected");
    if (ok)
        check_labels(detector, binding->warnings);
    add_step(detector, binding, ok ? NULL : &problem);
    return true;
}

static bool check(struct config_value block, struct error *error)
{
    return detector_read(block, &(struct detector){0}, error);
}

const struct processor DETECT_PROCESSOR = {"detect", check, bind};
