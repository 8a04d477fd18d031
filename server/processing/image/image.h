/*
 * Image files to tensors. A model's `image` config is bound once to an input, which gives a
 * transform. Each file is then planned from its header, which says how large its tensor is, and
 * converted. Nothing here owns memory between calls, so any thread may share a transform.
 */
#ifndef INFERD_PROCESSING_IMAGE_H
#define INFERD_PROCESSING_IMAGE_H

#include "engine/engine.h"
#include "server/common/config.h"

/* ---- The config ------------------------------------------------------------------------------ */

enum image_resize { RESIZE_EXACT, RESIZE_SHORTER_SIDE, RESIZE_LETTERBOX, RESIZE_NONE };
enum image_filter { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LANCZOS, FILTER_NEAREST };
enum image_layout { IMAGE_AUTO, IMAGE_NCHW, IMAGE_NHWC, IMAGE_NHW, IMAGE_CHW, IMAGE_HWC };

enum { IMAGE_MAX_SIZE = 16384 }; /* the longest side that a config or a model may ask for */

/* An `image` block. Plain data; zeroed, it stands for a config without one. */
struct image_config {
    /* A value is (level * scale - mean) / std, with mean and std in the model's channel order. */
    double scale, mean[3], std[3];

    enum image_layout layout;
    enum image_resize resize;
    enum image_filter filter;
    struct image_size size, crop;
    int max_size;                 /* a cap on the longer side, under RESIZE_SHORTER_SIDE */
    int pad_multiple;             /* under RESIZE_LETTERBOX, whole multiples of it are not padded */
    int preset_size, preset_crop; /* the preset's own, where neither a key nor the model says */

    uint8_t background[3], pad_color[3]; /* red, green, blue */
    bool has_background;                 /* alpha is blended onto it; without one it is dropped */
    bool bgr, no_crop, no_antialias, ignore_exif, fast_decode;
    bool crop_rounds_down;    /* where an odd margin leaves the centre between two pixels */
    bool sizes_as_detr;       /* and not as torchvision, where `max_size` caps them */
    bool normalization_given; /* by a key, and not only by the preset */
    bool present;
};

/* Reads the value of a config's "image" key, which may be absent. */
bool image_config_read(struct config_value block, struct image_config *config, struct error *error);

/* ---- Transforms ------------------------------------------------------------------------------ */

/* A config bound to one input. Plain data, which points to neither. */
struct image_transform {
    struct image_config config; /* with its layout and sizes settled */
    enum dtype dtype;
    int channels;            /* 1 or 3 */
    bool has_batch_axis;     /* if not, the input holds one image and no more */
    struct image_size fixed; /* what the model demands; 0 on a free axis */
    uint64_t levels[3][256]; /* each channel's value for each level, as bytes of `dtype` */
};

/*
 * The ERROR_INVALID says why this input takes no images, in words fit for a reply: its shape is
 * not an image's, the config does not fit it, or it is a float and the config has no `image` block.
 * `config` may be NULL for none.
 */
bool image_transform_bind(struct image_transform *transform, const struct image_config *config,
                          const struct port *input, struct error *error);

/* The same for a UINT8 input of its shape, which is given the levels as they are. */
struct image_transform image_transform_to_levels(const struct image_transform *transform);

/* That of one image. False if it depends on the file, and the shape is then only an example. */
bool image_usual_shape(const struct image_transform *transform, struct shape *shape);

/* IMAGE_NCHW or the like if a port has the shape of images, or else IMAGE_AUTO. */
enum image_layout image_layout_of(const struct port *input);

/* ---- Files ----------------------------------------------------------------------------------- */

/*
 * Where one file lands in its tensor. A point of the upright image is at
 * x * scale_x + offset_x there, so a detector's box maps back by (x - offset_x) / scale_x.
 */
struct image_plan {
    struct image_file file;
    struct image_size original; /* upright */
    struct image_size resized;  /* before the crop or the padding */
    struct image_size output;
    double scale_x, scale_y;
    int offset_x, offset_y; /* negative under a crop, positive under padding */

    /* Of this image alone: dims[0] is 1 if there is a batch axis. Free sizes differ by file. */
    struct shape shape;
    size_t row_bytes;

    size_t decode_bytes; /* about the most that image_convert holds while it runs */
};

/* Probes a file and places it, decoding nothing. `max_pixels` bounds the output too. */
bool image_plan(struct image_plan *plan, const struct image_transform *transform, const void *bytes,
                size_t size_bytes, int64_t max_pixels, struct error *error);

/*
 * Decodes, resizes and normalizes into the `plan->row_bytes` at `row`. This is the slow step, for
 * a worker. A cut-off or corrupt file is an ERROR_INVALID. It stops soon after `team` is cancelled,
 * and runs no loop on it.
 */
bool image_convert(const struct image_plan *plan, const struct image_transform *transform,
                   void *row, const struct team *team, struct error *error);

#endif
