/* How a model's outputs hold its boxes. */
#ifndef INFERD_PROCESSING_DETECT_DETECTOR_H
#define INFERD_PROCESSING_DETECT_DETECTOR_H

#include "server/processing/findings/classes.h"
#include "server/processing/findings/frame.h"

/* The values of detect.format. */
enum detect_format {
    FORMAT_YOLO, /* whichever of the next four the output's shape shows */
    FORMAT_YOLOV5,
    FORMAT_YOLOV8,
    FORMAT_YOLO_BOXES,
    FORMAT_YOLOV7_BOXES,
    FORMAT_YOLO_RTDETR,
    FORMAT_DETR,
    FORMAT_DETR_SIGMOID,
    FORMAT_TORCHVISION,
    FORMAT_TENSORFLOW,
    FORMAT_OUTPUTS, /* the config names them */
    FORMAT_UNSAID,
};

enum box_order { ORDER_XYXY, ORDER_YXYX, ORDER_CXCYWH, ORDER_XYWH, ORDER_UNSAID };
enum box_units { UNITS_PIXELS, UNITS_FRACTIONS, UNITS_UNSAID }; /* of the model's input */

/* The outputs that a detector reads. A format of one output has only the first. */
enum role { ROLE_BOXES, ROLE_SCORES, ROLE_LABELS, ROLE_BOX_COUNT, ROLE_COUNT };

struct detector {
    enum detect_format format;
    enum box_order order;
    enum box_units units;
    double threshold, iou; /* NaN leaves them to the format */
    int max_boxes;         /* and so does 0 */

    /* Set when it is bound. */
    struct frame_source source;
    struct classifier classes;
    int values[ROLE_COUNT]; /* NO_VALUE for one that it lacks */
    struct port ports[ROLE_COUNT];
    bool has_more_outputs; /* than YOLO's one, as a model that also finds masks has */
    bool masks_padding;    /* the model is told of it, and its fractions are of the rest */
};

/* Reads a `detect` block, which may be absent. */
bool detector_read(struct config_value block, struct detector *detector, struct error *error);

/* Whether the outputs could be nothing but a detector's. */
bool detector_is_evident(const struct detector *detector, const struct pipeline *pipeline);

/* Takes the outputs that the block names. False for one that the model lacks. */
bool detector_take_outputs(struct config_value block, struct detector *detector,
                           const struct pipeline *pipeline, struct error *error);

/* Settles the format and the outputs that the block leaves open, or says what to set. */
bool detector_settle(struct detector *detector, const struct pipeline *pipeline,
                     struct error *error);

/* Adds steps that make the inputs which describe the image, such as DETR's pixel_mask. */
void detector_bind_side_inputs(struct detector *detector, const struct binding *binding);

/* ---- Sheets ---------------------------------------------------------------------------------- */

/* Numbers of an output, by image, box and column. Strides count elements. */
struct columns {
    const struct port *port; /* NULL if there are none */
    const struct tensor *tensor;
    int64_t first, image_stride, box_stride, stride, count;
};

enum scoring {
    SCORING_AS_THEY_ARE, /* the best class of each box */
    SCORING_SOFTMAX,     /* the same, but the last class is "no object" */
    SCORING_SIGMOID,     /* every class of each box */
};

/* One run's outputs as a table, which has the same columns for every format. */
struct sheet {
    int64_t image_count, box_count; /* the second is for each image */
    struct columns corners, scores;
    struct columns objectness; /* multiplies the scores */
    struct columns class;      /* without it, there is a score for each class */
    struct columns image;      /* which one a box is of, where all share a list */
    struct columns used;       /* how many of an image's boxes count */
    int64_t skipped_count;     /* of columns that follow the scores */
    enum scoring scoring;
    enum box_order order;
    enum box_units units;
    double threshold, iou; /* an iou of NaN suppresses nothing */
    int64_t max_boxes;
};

/* What a sheet is made of. At load the tensors have only their shapes. */
struct detector_run {
    const struct tensor *outputs; /* one for each role */
    int64_t image_count;
    struct image_size size; /* of the model's input */
};

bool sheet_lay_out(struct sheet *sheet, const struct detector *detector,
                   const struct detector_run *run, struct error *error);

/* How many boxes YOLO's grids have for each cell, if an input of this size gives so many; or 0. */
int yolo_anchors_per_cell(int64_t box_count, struct image_size size);

#endif
