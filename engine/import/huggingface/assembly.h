/*
 * A model that is being put together from config.json and a checkpoint. As with a builder, a
 * failure is sticky: from then on keys give their fallbacks, and layers values of which nothing is
 * known. So an architecture is written straight through, and its caller looks once.
 */
#ifndef INFERD_IMPORT_HUGGINGFACE_ASSEMBLY_H
#define INFERD_IMPORT_HUGGINGFACE_ASSEMBLY_H

#include "engine/import/huggingface/document.h"
#include "engine/import/huggingface/safetensors.h"
#include "engine/ops/lowering.h"

/* What follows the encoder, by the end of the class's name in `architectures`. */
enum head { HEAD_NONE, HEAD_TEXT, HEAD_TOKENS, HEAD_SPAN, HEAD_IMAGE, HEAD_COUNT };

enum { MAX_PREFIXES = 2 };

struct assembly {
    struct builder builder;
    struct import *import;
    const char *config_path;
    json_t *config;
    struct checkpoint *checkpoint;
    enum head head;
    const char *prefixes[MAX_PREFIXES]; /* that a model with a head gives its encoder's weights */
    const char *scope;                  /* what the names of weights start with for now */
};

/* The first failure is the one that is kept. */
#define assembly_fail(assembly, code, ...)                                                 \
    ((assembly)->builder.failed ? (void)0                                                  \
                                : error_set((assembly)->builder.error, code, __VA_ARGS__), \
     (void)((assembly)->builder.failed = true))

/* ---- keys.c ---------------------------------------------------------------------------------- */

/*
 * A key is a dotted path, or several between bars, of which the first that is there counts:
 * "rope_parameters.rope_theta|rope_theta". A null is not there, and neither is a NULL key.
 */
json_t *key_find(const struct assembly *assembly, const char *key);

/* From 0 or 1 up to MAX_SIZE. */
enum { MAX_SIZE = 1 << 24 };
int64_t key_count(struct assembly *assembly, const char *key, int64_t fallback);
int64_t key_size(struct assembly *assembly, const char *key, int64_t fallback);

/* An item of a list of sizes. A lone size stands for every item. */
int64_t key_size_at(struct assembly *assembly, const char *key, int index, int64_t fallback);

double key_number(struct assembly *assembly, const char *key, double fallback); /* not negative */
bool key_flag(struct assembly *assembly, const char *key, bool fallback);
const char *key_string(struct assembly *assembly, const char *key, const char *fallback);

/* Fails, as a variant that is not built, with the key's name and value. */
void key_refuse(struct assembly *assembly, const char *key);

/* A key that may only be left out, or have one value: in compact JSON, or NULL for none. */
struct demand {
    const char *key, *value;
};

/* The list ends with a zeroed one, or is NULL. */
void keys_demand(struct assembly *assembly, const struct demand *demands);

/* ---- layers.c: a name is that of a PyTorch module, inside the scope -------------------------- */

/* Names the nodes that follow, for profiles, placements and errors. */
void layer_name(struct assembly *assembly, const char *name);

/* NULL if the checkpoint lacks it. `member` is "weight" or the like, or NULL. */
struct stored *layer_find(struct assembly *assembly, const char *name, const char *member);

/* In a shape that is expected: any size but 0. */
enum { ANY_SIZE = -1 };
#define SIZES(...) \
    (&(struct shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

struct value *layer_weight(struct assembly *assembly, const char *name, const char *member,
                           const struct shape *shape);

/* Zeroed, a layer has a bias. */
struct bias {
    bool is_absent;  /* unless the key says otherwise */
    const char *key; /* may be NULL */
};

struct linear {
    const char *name;
    struct bias bias;
    struct slice slice; /* where one matrix holds several layers */
};

/* `outputs` may be ANY_SIZE. */
struct value *layer_linear(struct assembly *assembly, const struct linear *linear, struct value *x,
                           int64_t outputs);

struct norm {
    bool is_rms;
    struct bias bias;
    const char *epsilon_key;
    double epsilon;
};

/* With no name it is `x`. */
struct value *layer_norm(struct assembly *assembly, const struct norm *norm, const char *name,
                         struct value *x);

/* By Transformers' name for the function. */
struct value *layer_activation(struct assembly *assembly, const char *key, const char *fallback,
                               struct value *x);

void activation_check(struct assembly *assembly, const char *key);

/* The size of an axis, which counts from the end if it is negative; ANY_SIZE after a failure. */
int64_t size_of(const struct value *value, int axis);

struct value *assembly_input(struct assembly *assembly, const struct port *port);

/* "pixel_values", as [batch, channels, height, width]. A side may be ANY_SIZE. */
struct value *assembly_pixels(struct assembly *assembly, int64_t channels, int64_t height,
                              int64_t width);

void assembly_output(struct assembly *assembly, const char *name, struct value *value);

/* ---- The builders ---------------------------------------------------------------------------- */

/* `type` is a model_type, or timm's name for a network. */
struct network_builder {
    bool (*knows)(const char *type);
    void (*check)(struct assembly *assembly, const char *type); /* with no graph and no weights */
    void (*build)(struct assembly *assembly, const char *type);
};

extern const struct network_builder transformer_builder, resnet_builder;

#endif
