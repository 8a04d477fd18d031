/* Finds the columns of each format in the shapes that one run has given. */
#include "server/processing/detect/detector.h"

#include <inttypes.h>
#include <math.h>

/* The defaults of Ultralytics, and of Transformers' pipeline. */
#define YOLO_THRESHOLD 0.25
#define YOLO_IOU 0.7
#define YOLO_MAX_BOXES 300
#define THRESHOLD 0.5

struct reading {
    const struct detector *detector;
    const struct detector_run *run;
    struct sheet *sheet;
    struct error *error;
};

static const struct shape *shape_of(const struct reading *reading, enum role role)
{
    return &reading->run->outputs[role].shape;
}

static bool refuse_shape(const struct reading *reading, enum role role, const char *advice)
{
    return error_fail(reading->error, ERROR_INVALID, "output '%s' has the shape %s, %s",
                      reading->detector->ports[role].name, shape_string(shape_of(reading, role)),
                      advice);
}

/* An output as [images, boxes, columns]. A lone image needs no axis, nor does a lone column. */
static bool view(const struct reading *reading, enum role role, bool has_columns,
                 struct columns *columns, int64_t *box_count)
{
    const struct shape *shape = shape_of(reading, role);
    int box_axis = shape->rank - 1 - has_columns;
    if (box_axis < 0 || box_axis > 1 || reading->run->outputs[role].dtype == DTYPE_BYTES ||
        shape_span(shape, 0, box_axis) != reading->run->image_count)
        return refuse_shape(reading, role, "which is no list of numbers for each image");
    int64_t count = has_columns ? shape->dims[box_axis + 1] : 1;
    *box_count = shape->dims[box_axis];
    *columns = (struct columns){&reading->detector->ports[role],
                                &reading->run->outputs[role],
                                .image_stride = *box_count * count,
                                count,
                                1,
                                count};
    return true;
}

static struct columns slice(struct columns columns, int64_t first, int64_t count)
{
    columns.first += first * columns.stride;
    columns.count = count;
    return columns;
}

static bool check_classes(const struct reading *reading, int64_t count)
{
    return classes_check(&reading->detector->classes, count, reading->sheet->scores.port,
                         reading->error);
}

/* ---- YOLO ------------------------------------------------------------------------------------ */

int yolo_anchors_per_cell(int64_t box_count, struct image_size size)
{
    static const int STRIDES[][2] = {{8, 32}, {8, 64}, {4, 32}};
    for (int i = 0; i < COUNT_OF(STRIDES); i++) {
        int64_t cells = 0;
        for (int stride = STRIDES[i][0]; stride <= STRIDES[i][1]; stride *= 2)
            cells += div_up(size.height, stride) * div_up(size.width, stride);
        if (cells && (box_count == cells || box_count == 3 * cells))
            return (int)(box_count / cells);
    }
    return 0;
}

/* YOLOv8's boxes are the last axis, unless a converter has turned it. */
static bool has_boxes_last(const struct reading *reading, int64_t rows, int64_t columns)
{
    int64_t named = classes_named(&reading->detector->classes);
    if (named && (rows == 4 + named || columns == 4 + named))
        return rows == 4 + named;
    return columns >= rows || yolo_anchors_per_cell(columns, reading->run->size);
}

/* FORMAT_YOLO, with the error set, if the shape could be that of two formats. */
static enum detect_format recognize_yolo(const struct reading *reading, int64_t rows,
                                         int64_t columns)
{
    int64_t named = classes_named(&reading->detector->classes);
    int row_anchors = yolo_anchors_per_cell(rows, reading->run->size);
    bool is_v8 = named ? rows == 4 + named : rows > 4 && columns > rows && columns != 6;
    const char *advice = "which could be of more than one format; set detect.format to \"yolov5\", "
                         "\"yolov8\" or \"yolo_boxes\", as docs/tasks.md describes them";
    if (columns == 6 && !row_anchors)
        return FORMAT_YOLO_BOXES;
    if (is_v8 && (named || !reading->detector->has_more_outputs))
        return FORMAT_YOLOV8;
    if (row_anchors == 3 && (!named || columns == 5 + named))
        return FORMAT_YOLOV5;
    if (named && columns == 4 + named && row_anchors != 3)
        return FORMAT_YOLOV8;
    if (named && columns == 5 + named && !row_anchors)
        return FORMAT_YOLOV5;
    if (named && columns == 5 + named)
        advice = "as in YOLOv6 and YOLOX; if its boxes are decoded into pixels, set detect.format "
                 "to \"yolov5\"";
    else if (named)
        advice =
            "which has no axis of 4 or 5 numbers and a score for each label; check the labels, "
            "or if masks or points follow the scores, set detect.format to \"yolov8\" or "
            "\"yolov5\"";
    refuse_shape(reading, ROLE_BOXES, advice);
    return FORMAT_YOLO;
}

/* A box's centre and size, perhaps its objectness, and a score for each class. */
static bool lay_out_anchors(const struct reading *reading, struct columns all, int first_score)
{
    struct sheet *sheet = reading->sheet;
    int64_t count = all.count - first_score, named = classes_named(&reading->detector->classes);
    if (count < 1)
        return refuse_shape(reading, ROLE_BOXES, "which leaves no room for scores");
    /* What follows the classes is the coefficients of masks, or key points. */
    if (named && named < count && reading->detector->classes.label_offset == NO_LABEL_OFFSET)
        count = named;
    sheet->skipped_count = all.count - first_score - count;
    sheet->corners = slice(all, 0, 4);
    sheet->objectness = first_score > 4 ? slice(all, 4, 1) : (struct columns){0};
    sheet->scores = slice(all, first_score, count);
    sheet->order = ORDER_CXCYWH;
    return check_classes(reading, count);
}

/* The image, the corners, the class and the score. All images share one list. */
static bool lay_out_yolov7_boxes(const struct reading *reading)
{
    struct sheet *sheet = reading->sheet;
    const struct shape *shape = shape_of(reading, ROLE_BOXES);
    if (shape->rank != 2 || shape->dims[1] != 7)
        return refuse_shape(reading, ROLE_BOXES, "but \"yolov7_boxes\" has [boxes,7]");
    struct columns all = {reading->detector->ports, reading->run->outputs, .box_stride = 7, 1};
    sheet->box_count = shape->dims[0];
    sheet->image = slice(all, 0, 1);
    sheet->corners = slice(all, 1, 4);
    sheet->class = slice(all, 5, 1);
    sheet->scores = slice(all, 6, 1);
    return true;
}

static bool lay_out_yolo(const struct reading *reading)
{
    struct sheet *sheet = reading->sheet;
    const struct shape *shape = shape_of(reading, ROLE_BOXES);
    enum detect_format format = reading->detector->format;
    struct columns all;
    sheet->threshold = YOLO_THRESHOLD;
    if (format == FORMAT_YOLOV7_BOXES ||
        (format == FORMAT_YOLO && shape->rank == 2 && shape->dims[1] == 7))
        return lay_out_yolov7_boxes(reading);
    if (!view(reading, ROLE_BOXES, true, &all, &sheet->box_count) ||
        (format == FORMAT_YOLO &&
         (format = recognize_yolo(reading, sheet->box_count, all.count)) == FORMAT_YOLO))
        return false;
    if (format == FORMAT_YOLOV8 && has_boxes_last(reading, sheet->box_count, all.count)) {
        int64_t box_count = all.count;
        all = (struct columns){all.port,  all.tensor,      0, all.image_stride, 1,
                               box_count, sheet->box_count};
        sheet->box_count = box_count;
    }
    if (format == FORMAT_YOLOV5 || format == FORMAT_YOLOV8) {
        sheet->iou = YOLO_IOU;
        return lay_out_anchors(reading, all, format == FORMAT_YOLOV5 ? 5 : 4);
    }
    if (format == FORMAT_YOLO_RTDETR) {
        sheet->order = ORDER_CXCYWH;
        sheet->units = UNITS_FRACTIONS;
        if (all.count != 6)
            return lay_out_anchors(reading, all, 4);
    }
    sheet->corners = slice(all, 0, 4);
    sheet->scores = slice(all, 4, 1);
    sheet->class = slice(all, 5, 1);
    return all.count >= 6 ||
           refuse_shape(reading, ROLE_BOXES, "but \"yolo_boxes\" has [images,boxes,6]");
}

/* ---- An output for each role ----------------------------------------------------------------- */

/* Scores and labels go with the boxes, and have one column unless their rank is that of those. */
static bool view_beside_boxes(const struct reading *reading, enum role role,
                              struct columns *columns)
{
    int64_t box_count;
    bool has_columns = shape_of(reading, role)->rank == shape_of(reading, ROLE_BOXES)->rank;
    return view(reading, role, has_columns, columns, &box_count) &&
           ((box_count == reading->sheet->box_count && columns->count > 0) ||
            refuse_shape(reading, role, "which has no number for each box"));
}

static bool lay_out_roles(const struct reading *reading)
{
    const struct detector *detector = reading->detector;
    struct sheet *sheet = reading->sheet;
    if (!view(reading, ROLE_BOXES, true, &sheet->corners, &sheet->box_count) ||
        !view_beside_boxes(reading, ROLE_SCORES, &sheet->scores) ||
        (detector->values[ROLE_LABELS] != NO_VALUE &&
         !view_beside_boxes(reading, ROLE_LABELS, &sheet->class)))
        return false;
    /* MMDetection puts each score after its box. */
    bool is_joined = detector->values[ROLE_SCORES] == detector->values[ROLE_BOXES];
    if (sheet->corners.count != 4 + is_joined)
        return refuse_shape(reading, ROLE_BOXES,
                            is_joined ? "but a box and its score are 5 numbers"
                                      : "but a box is 4 numbers");
    if (is_joined)
        sheet->scores = slice(sheet->corners, 4, 1);
    if (sheet->class.port && (sheet->class.count != 1 || sheet->scores.count != 1))
        return refuse_shape(reading, sheet->class.count != 1 ? ROLE_LABELS : ROLE_SCORES,
                            "but with labels, each box has one label and one score");
    if (detector->values[ROLE_BOX_COUNT] == NO_VALUE)
        return true;
    sheet->used = (struct columns){&detector->ports[ROLE_BOX_COUNT],
                                   &reading->run->outputs[ROLE_BOX_COUNT], .image_stride = 1};
    return tensor_count(sheet->used.tensor) == reading->run->image_count ||
           refuse_shape(reading, ROLE_BOX_COUNT, "which is not one count for each image");
}

static bool lay_out_detr(const struct reading *reading)
{
    struct sheet *sheet = reading->sheet;
    bool has_no_object = reading->detector->format == FORMAT_DETR;
    sheet->scoring = has_no_object ? SCORING_SOFTMAX : SCORING_SIGMOID;
    sheet->order = ORDER_CXCYWH;
    sheet->units = UNITS_FRACTIONS;
    if (!lay_out_roles(reading))
        return false;
    if (sheet->scores.count <= has_no_object)
        return refuse_shape(reading, ROLE_SCORES, "which has no class but \"no object\"");
    /* That class may have a label too. */
    return classes_named(&reading->detector->classes) == sheet->scores.count ||
           check_classes(reading, sheet->scores.count - has_no_object);
}

static bool lay_out_lists(const struct reading *reading)
{
    struct sheet *sheet = reading->sheet;
    if (reading->detector->format == FORMAT_TENSORFLOW) {
        sheet->order = ORDER_YXYX;
        sheet->units = UNITS_FRACTIONS;
    }
    if (!lay_out_roles(reading))
        return false;
    /* A graph that has not chosen the classes has not suppressed anything either. */
    if (sheet->scores.count > 1)
        sheet->iou = YOLO_IOU;
    return sheet->class.port || check_classes(reading, sheet->scores.count);
}

bool sheet_lay_out(struct sheet *sheet, const struct detector *detector,
                   const struct detector_run *run, struct error *error)
{
    struct reading reading = {detector, run, sheet, error};
    *sheet = (struct sheet){run->image_count, .threshold = THRESHOLD, .iou = NAN};
    if (!(detector->format < FORMAT_DETR          ? lay_out_yolo(&reading)
          : detector->format < FORMAT_TORCHVISION ? lay_out_detr(&reading)
                                                  : lay_out_lists(&reading)))
        return false;
    sheet->max_boxes = detector->max_boxes ?: isnan(sheet->iou) ? sheet->box_count : YOLO_MAX_BOXES;
    sheet->order = detector->order == ORDER_UNSAID ? sheet->order : detector->order;
    sheet->units = detector->units == UNITS_UNSAID ? sheet->units : detector->units;
    sheet->threshold = isnan(detector->threshold) ? sheet->threshold : detector->threshold;
    sheet->iou = isnan(detector->iou) ? sheet->iou : detector->iou;
    return true;
}
