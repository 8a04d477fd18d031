/* The `detect` block, and what the names and shapes of a model's outputs say in its place. */
#include "server/processing/detect/detector.h"

#include <limits.h>
#include <math.h>

static const char *const FORMAT_NAMES[FORMAT_OUTPUTS + 1] = {
    [FORMAT_YOLO] = "yolo",
    [FORMAT_YOLOV5] = "yolov5",
    [FORMAT_YOLOV8] = "yolov8",
    [FORMAT_YOLO_BOXES] = "yolo_boxes",
    [FORMAT_YOLOV7_BOXES] = "yolov7_boxes",
    [FORMAT_YOLO_RTDETR] = "yolo_rtdetr",
    [FORMAT_DETR] = "detr",
    [FORMAT_DETR_SIGMOID] = "detr_sigmoid",
    [FORMAT_TORCHVISION] = "torchvision",
    [FORMAT_TENSORFLOW] = "tensorflow",
};

static const char *const ROLE_NAMES[ROLE_COUNT + 1] = {"boxes", "scores", "labels", "count"};

#define NAME_THE_OUTPUTS "name the outputs, as {\"boxes\": ..., \"scores\": ..., \"labels\": ...}"

/* ---- Reading --------------------------------------------------------------------------------- */

static struct config_value output_for(struct config_value format, enum role role)
{
    return json_is_array(format.json) ? config_at(format, role)
                                      : config_get(format, ROLE_NAMES[role]);
}

static bool read_format(struct config_value format, struct detector *detector, struct error *error)
{
    int choice = FORMAT_UNSAID, count;
    if (!json_is_object(format.json) && !json_is_array(format.json)) {
        bool ok = config_choice(format, FORMAT_NAMES, &choice, error);
        detector->format = choice;
        return ok;
    }
    detector->format = FORMAT_OUTPUTS;
    if (json_is_array(format.json) ? !config_list(format, 2, ROLE_COUNT, &count, error)
                                   : !config_object(format, ROLE_NAMES, error))
        return false;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (!config_string(output_for(format, role), &(const char *){0}, error))
            return false;
    return (output_for(format, ROLE_BOXES).json && output_for(format, ROLE_SCORES).json) ||
           config_fail(format, error, "it needs the outputs that hold \"boxes\" and \"scores\"");
}

static bool read_share(struct config_value value, double *share, struct error *error)
{
    return config_number(value, share, error) &&
           (!value.json || (*share >= 0 && *share <= 1) ||
            config_fail(value, error, "expected a number from 0 to 1"));
}

bool detector_read(struct config_value block, struct detector *detector, struct error *error)
{
    int order = ORDER_UNSAID, units = UNITS_UNSAID;
    *detector = (struct detector){
        .threshold = NAN, .iou = NAN, .values = {NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE}};
    bool ok =
        config_object(block,
                      CONFIG_NAMES("format", "threshold", "iou", "max_boxes", "box_order", "units"),
                      error) &&
        read_format(config_get(block, "format"), detector, error) &&
        read_share(config_get(block, "threshold"), &detector->threshold, error) &&
        read_share(config_get(block, "iou"), &detector->iou, error) &&
        config_int(config_get(block, "max_boxes"), 1, INT_MAX, &detector->max_boxes, error) &&
        config_choice(config_get(block, "box_order"),
                      CONFIG_NAMES("xyxy", "yxyx", "cxcywh", "xywh"), &order, error) &&
        config_choice(config_get(block, "units"), CONFIG_NAMES("pixels", "fractions"), &units,
                      error);
    detector->order = order;
    detector->units = units;
    return ok;
}

/* ---- Choosing outputs ------------------------------------------------------------------------ */

static void take(struct detector *detector, enum role role, const struct pipeline *pipeline,
                 int output)
{
    if (output == NO_NAME)
        return;
    detector->values[role] = pipeline_output(pipeline, output);
    detector->ports[role] = pipeline->ports[detector->values[role]];
}

static const struct shape *output_shape(const struct pipeline *pipeline, int output)
{
    return &pipeline->ports[pipeline_output(pipeline, output)].shape;
}

/* tf2onnx may leave a tensor's ":0" on its name. */
static int find_output(const struct pipeline *pipeline, const char *name)
{
    for (int i = 0; name && i < pipeline->outputs.count; i++) {
        const char *own = pipeline->outputs.items[i];
        if (span_is((struct span){own, strcspn(own, ":")}, name))
            return i;
    }
    return NO_NAME;
}

static const struct naming {
    enum detect_format format;
    const char *names[ROLE_COUNT];
} NAMINGS[] = {
    {FORMAT_DETR, {"pred_boxes", "logits"}},
    {FORMAT_DETR, {"pred_boxes", "pred_logits"}},
    {FORMAT_TORCHVISION, {"boxes", "scores", "labels"}},
    {FORMAT_TENSORFLOW,
     {"detection_boxes", "detection_scores", "detection_classes", "num_detections"}},
};

/* The first whose outputs the model has, of one format or of any. The count may be absent. */
static const struct naming *find_naming(const struct pipeline *pipeline, enum detect_format format)
{
    for (const struct naming *naming = NAMINGS; naming < NAMINGS + COUNT_OF(NAMINGS); naming++) {
        bool fits = format == naming->format || format == FORMAT_UNSAID;
        for (int role = 0; role < ROLE_BOX_COUNT; role++)
            fits &= !naming->names[role] || find_output(pipeline, naming->names[role]) != NO_NAME;
        if (fits)
            return naming;
    }
    return NULL;
}

bool detector_is_evident(const struct detector *detector, const struct pipeline *pipeline)
{
    const struct shape *shape = output_shape(pipeline, 0);
    struct image_size size = detector->source.fixed;
    return find_naming(pipeline, FORMAT_UNSAID) ||
           (shape->rank == 3 && min_i64(shape->dims[1], shape->dims[2]) > 4 &&
            (yolo_anchors_per_cell(shape->dims[1], size) == 3 ||
             (yolo_anchors_per_cell(shape->dims[2], size) && shape->dims[2] > shape->dims[1])));
}

bool detector_take_outputs(struct config_value block, struct detector *detector,
                           const struct pipeline *pipeline, struct error *error)
{
    for (int role = 0; detector->format == FORMAT_OUTPUTS && role < ROLE_COUNT; role++) {
        int output = NO_NAME;
        if (!config_choice(output_for(config_get(block, "format"), role), pipeline->outputs.items,
                           &output, error))
            return false;
        take(detector, role, pipeline, output);
    }
    /* Naming TensorFlow's outputs does not change what they hold. */
    int boxes = find_output(pipeline, "detection_boxes");
    if (boxes != NO_NAME && detector->values[ROLE_BOXES] == pipeline_output(pipeline, boxes))
        detector->format = FORMAT_TENSORFLOW;
    return true;
}

/* The two kinds of DETR differ in whether there is a class for "no object". */
static bool settle_detr(struct detector *detector, struct error *error)
{
    const struct port *logits = &detector->ports[ROLE_SCORES];
    int64_t named = classes_named(&detector->classes);
    return (named && logits->shape.rank == 3 && logits->shape.dims[2] == named + 1) ||
           error_fail(error, ERROR_INVALID,
                      "the labels do not show whether the last class of output '%s' is \"no "
                      "object\"; set detect.format to \"detr\" if it is, as in DETR and YOLOS, or "
                      "to \"detr_sigmoid\", as for Deformable DETR and RT-DETR",
                      logits->name);
}

/* Of two outputs with other names, only the boxes can have four columns. */
static bool take_detr_by_shape(struct detector *detector, const struct pipeline *pipeline)
{
    bool has_corners[2];
    for (int i = 0; i < 2; i++) {
        if (pipeline->outputs.count != 2 || output_shape(pipeline, i)->rank != 3)
            return false;
        has_corners[i] = output_shape(pipeline, i)->dims[2] == 4;
    }
    take(detector, ROLE_BOXES, pipeline, has_corners[1]);
    take(detector, ROLE_SCORES, pipeline, !has_corners[1]);
    return has_corners[0] != has_corners[1];
}

bool detector_settle(struct detector *detector, const struct pipeline *pipeline,
                     struct error *error)
{
    enum detect_format said = detector->format;
    bool is_detr = said == FORMAT_DETR || said == FORMAT_DETR_SIGMOID;
    if (detector->values[ROLE_BOXES] != NO_VALUE)
        return true;
    const struct naming *naming = find_naming(pipeline, is_detr ? FORMAT_DETR : said);
    if (naming) {
        for (int role = 0; role < ROLE_COUNT; role++)
            take(detector, role, pipeline, find_output(pipeline, naming->names[role]));
        detector->format = is_detr ? said : naming->format;
        return is_detr || naming->format != FORMAT_DETR || settle_detr(detector, error);
    }
    if (is_detr && take_detr_by_shape(detector, pipeline))
        return true;
    if (said < FORMAT_DETR ||
        (said == FORMAT_UNSAID &&
         (pipeline->outputs.count == 1 || detector_is_evident(detector, pipeline)))) {
        detector->format = said == FORMAT_UNSAID ? FORMAT_YOLO : said;
        detector->has_more_outputs = pipeline->outputs.count > 1;
        take(detector, ROLE_BOXES, pipeline, (int)max_i64(detector->classes.output, 0));
        return true;
    }
    if (said == FORMAT_UNSAID)
        return error_fail(error, ERROR_INVALID,
                          "the outputs %s do not show how they hold boxes; set detect.format to "
                          "\"yolo\" or \"detr\", or there " NAME_THE_OUTPUTS,
                          names_string(&pipeline->outputs));
    return error_fail(
        error, ERROR_INVALID, "the outputs %s are not those of detect.format \"%s\"%s",
        names_string(&pipeline->outputs), FORMAT_NAMES[said],
        is_detr ? ", which are 'logits' and 'pred_boxes'" : "; in its place, " NAME_THE_OUTPUTS);
}
