/* What tells one transformer from another. A name that is NULL is a part that it lacks. */
#ifndef INFERD_IMPORT_HUGGINGFACE_ARCHITECTURE_H
#define INFERD_IMPORT_HUGGINGFACE_ARCHITECTURE_H

#include "engine/import/huggingface/assembly.h"

/* ---- Embeddings ------------------------------------------------------------------------------ */

enum embedding_kind {
    EMBED_TOKENS,
    EMBED_TOKENS_PAST_PADDING, /* positions start after the padding's id, and skip padding */
    EMBED_PATCHES,
    EMBED_PATCHES_OF_ANY_SIZE, /* the grid of positions is resized to that of the patches */
};

struct embedding {
    enum embedding_kind kind;
    const char *words, *positions, *types, *norm;
    const char *padding_key; /* the id is 1 unless this says otherwise */
    const char *projection;  /* from a narrower "embedding_size" to the layers' width */
    const char *registers;   /* tokens that are put between the class token and the patches */
    int patch_size;          /* unless "patch_size" says otherwise */
};

/* ---- Layers ---------------------------------------------------------------------------------- */

struct attention {
    struct linear query, key, value, output;
    const char *query_norm, *key_norm; /* of each head, before it is rotated */
    const char *norm, *scale;
    const char *key_heads_key; /* if queries may share keys and values */
};

/* `down` of the activation of `gate`, times `up` if there is one. */
struct feed_forward {
    struct linear gate, up, down;
    const char *activation_key, *activation;
    const char *norm, *scale;

    /* What takes its place if a key says so. */
    const char *variant_key;
    const struct feed_forward *variant;
};

/* Rotary positions, which turn the two halves of each head. */
struct rotation {
    const char *theta_key;
    double theta; /* 0 for none */
};

struct stack {
    const char *name; /* which the layer's number follows */
    const struct attention *attention;
    const struct feed_forward *feed_forward;
    bool norms_first;      /* before each branch, rather than after each sum */
    bool skips_first_norm; /* as the embeddings have just had theirs */
    const char *final_norm;

    bool is_causal;
    const char *relative_bias; /* a table by distance, which every layer adds to its scores */
    struct rotation rotation;
    struct rotation local_rotation; /* if it has one, some layers see only a window */
};

/* ---- Heads ----------------------------------------------------------------------------------- */

enum summary {
    SUMMARY_NONE, /* each token has its own scores */
    SUMMARY_FIRST,
    SUMMARY_BY_KEY,         /* the first token or the mean, as "classifier_pooling" says */
    SUMMARY_FIRST_AND_MEAN, /* joined to the mean of the patches */
};

struct classifier {
    enum summary summary;
    const char *name;

    /* What comes before it. */
    struct linear dense;
    const char *activation_key, *activation;
    const char *norm;
};

/* ---- Architectures --------------------------------------------------------------------------- */

struct architecture {
    const char *type;
    const char *prefixes[MAX_PREFIXES];
    const struct embedding *embedding;
    const struct stack *stack;
    struct norm norm;
    const struct classifier *heads[HEAD_COUNT];
    const struct demand *demands;
    bool has_remote_code; /* its first checkpoints name their own classes in "auto_map" */
};

const struct architecture *architecture_find(const char *type); /* NULL if it is not built */

/* ---- The parts of the builder ---------------------------------------------------------------- */

struct transformer {
    struct assembly *assembly;
    struct builder *builder;
    const struct architecture *architecture;
    int64_t width, head_count, key_head_count, head_size;
    int64_t register_count;

    /* Of a text; a picture has neither. */
    struct value *mask;      /* INT64 [batch, sequence], which is 0 for padding */
    struct value *positions; /* INT64 [sequence] */
};

/* embeddings.c: adds the inputs. It is [batch, sequence, width], as all states are. */
struct value *embed(struct transformer *transformer);

/* attention.c: what the layers that see equally far have in common. Any may be NULL. */
struct sight {
    struct value *bias; /* added to the scores */
    struct value *cosines, *sines;
};

enum { SEES_ALL = -1 };

/* What positions are divided by. It refuses any other way of scaling them. */
double rotation_stretch(struct assembly *assembly);

/* `reach` is how far a token sees to each side. */
struct sight sight_make(struct transformer *transformer, const struct rotation *rotation,
                        int64_t reach);
struct value *attend(struct transformer *transformer, const struct sight *sight, struct value *x);

/* heads.c: adds the outputs. */
void conclude(struct transformer *transformer, struct value *states);

#endif
