/*
 * The engine: load a model once, plan once per input shape, then only run. This header is all that
 * the server includes. It also offers the basics, and the decoders of images.
 */
#ifndef INFERD_ENGINE_H
#define INFERD_ENGINE_H

#include "engine/base/arena.h"
#include "engine/base/base64.h"
#include "engine/base/blob.h"
#include "engine/base/budget.h"
#include "engine/base/buffer.h"
#include "engine/base/cache.h"
#include "engine/base/checksum.h"
#include "engine/base/clock.h"
#include "engine/base/error.h"
#include "engine/base/map.h"
#include "engine/base/numbers.h"
#include "engine/base/pack.h"
#include "engine/base/pool.h"
#include "engine/base/quota.h"
#include "engine/base/span.h"
#include "engine/base/tensor.h"
#include "engine/base/text.h"
#include "engine/base/topology.h"
#include "engine/base/wire.h"
#include "engine/base/zeros.h"
#include "engine/image/file.h"
#include "engine/image/pixels.h"

/* ---- GPUs: any thread may call these ------------------------------------------------------- */

struct gpu {
    int index;
    char name[96]; /* as in "NVIDIA H100 PCIe, compute capability 9.0" */
    size_t memory_bytes;
    const struct backend *backend;
    int capability; /* 90 is 9.0 */
};

static inline bool gpu_has_tf32_and_bf16(const struct gpu *gpu)
{
    return gpu->capability >= 80;
}

struct gpu_survey {
    int count;
    char versions[256]; /* of the driver and the libraries that were found, on one line */
};

/*
 * The first call of either loads libinferd-cuda.so, or the module that INFERD_GPU_MODULE names. An
 * error gives the cause and the fix. The survey holds what was learnt, even on failure. A GPU stays
 * open until the process ends.
 */
bool gpu_survey(struct gpu_survey *survey, struct error *error);
const struct gpu *gpu_open(int index, struct error *error);

/* What cannot be measured on this card is negative. */
struct gpu_usage {
    double busy_seconds; /* since it was opened */
    double utilization;  /* from 0 to 1, lately */
    int64_t memory_used_bytes;
};

struct gpu_usage gpu_usage(const struct gpu *gpu);

/* What changes a GPU's speed, and fails no run. */
enum gpu_event {
    GPU_RECORDING,
    GPU_FAILED_RECORDING,
    GPU_REPLAY,
    GPU_SEARCH,
    GPU_FAILED_SEARCH,  /* no algorithm could be timed */
    GPU_DROPPED_ENGINE, /* for a wrong answer */
    GPU_FALLBACK,       /* from a fast path to the plain one */
    GPU_EVENT_COUNT
};

int64_t gpu_event_count(const struct gpu *gpu, enum gpu_event event);

/* Counts an event, and keeps a line about it, unless the same one is waiting to be taken. */
void gpu_warn(const struct gpu *gpu, enum gpu_event event, const char *format, ...) PRINTF_LIKE(3);
void gpu_take_warnings(const struct gpu *gpu, struct text *warnings);

/* ---- Models ---------------------------------------------------------------------------------- */

/* An optimized graph with packed weights. Any number of threads may run one at once. */
struct model;

/* Nodes whose names match the glob run on this device, by the caller's numbering. */
struct placement {
    const char *glob;
    int device;
    /* If that device is one. Any thread can drive it, so no run_on is used. */
    const struct gpu *gpu;
};

/* How products are computed. Sums are kept in 32 bits. */
enum precision {
    PRECISION_FP32,
    PRECISION_BF16, /* on a GPU, values between layers are BF16 too */
    PRECISION_TF32, /* on a GPU */
    PRECISION_FP16, /* on a GPU; values between layers are FP16 too */
    PRECISION_INT8, /* on a CPU */
};

enum { ANY_DEVICE = -1 };

struct model_options {
    const char *signature; /* one of those of model_signatures(); NULL is the default */

    /* Runs each node that it has a kernel for. The others, or all if it is NULL, run on the CPU. */
    const struct gpu *gpu;
    enum precision precision; /* one that no device of the model has fails the load */

    /* Do not compare a GPU's answer to a made-up input with the CPU's. */
    bool skip_gpu_check;
    /* The first that matches a node counts. One that matches none fails the load. */
    const struct placement *placements;
    int placement_count;

    /* Up to this many independent steps run at once, a thread each. */
    int inter_op_threads;

    /* Comma-separated names of passes to leave out, or "all". May be NULL. */
    const char *disabled_passes;

    /* The most that a run, or one constant made at load, may take. 0 leaves it to the budget. */
    size_t memory_limit_bytes;

    /* Inputs that have an initializer, and that a run may be given all the same. */
    const char *const *overridable;
    int overridable_count;

    /* For a file that does not say which its outputs are. Names that it lacks are passed over. */
    const char *const *output_names;
    int output_name_count;

    /* Load a file whose opset is newer than any that is known, as if it were the newest. */
    bool allow_newer_opset;

    /* Its inputs are tokens, as [rows, length]: let it take packs, if that can be proved. */
    bool takes_texts;

    /* Of a model that is built from its config: end at the encoder, whatever head that names. */
    bool omits_head;

    /* Private: how much to forget of the inputs' shapes, where `shapes_are_advice`. */
    enum { AS_DECLARED, ANY_SIZES, ANY_RANKS } looseness;

    /* Do not run the model at load: no warm-up, and no trial to confirm that rows stay apart. */
    bool skip_trial;
};

/* What a load has to say, a line for each finding. The caller frees both. */
struct load_report {
    struct text unsupported; /* every operator, type and attribute that stops the model loading */
    struct text warnings;
    bool writes_state; /* among the unsupported; other signatures may read that state */
};

/* An input or output. */
struct port {
    const char *name;
    enum dtype dtype;
    struct shape shape;              /* -1 for a free dimension; the rank may be RANK_UNKNOWN */
    const char *dim_names[MAX_RANK]; /* the file's name for a free dimension, or NULL */

    bool is_optional;    /* an input that a run may leave out, as a zeroed tensor */
    bool is_probability; /* an output that the graph or a trial shows to hold them already */
    bool is_ranked;      /* an output of sorted scores, the best ones, or their classes */
    bool is_free_text;   /* an input whose strings are split or hashed, and not looked up whole */

    /* An output that is quantized, in percent or negated is (x - zero_point) * scale. Else 0. */
    double scale, zero_point;

    /* The file's names along the last axis: of an input's columns, or an output's classes. */
    const char *const *labels;
    int label_count;
    bool is_sparse; /* an input whose columns are 0 where a row does not name them */
};

struct model_metadata {
    const char *key, *value;
};

/* What PRECISION_INT8 did to a model. */
struct quantizing {
    int layers;        /* that run in 8 bits */
    int spared_layers; /* that would be faster so, but lose too much */

    /* The greatest relative L2 error of an output against FP32, on a made-up input. */
    bool is_measured;
    double error;
    int worst_output;

    const char *summary; /* all that in words; NULL at any other precision */
};

struct model_info {
    const char *platform; /* that of its format */
    int input_count, output_count;
    const struct port *inputs, *outputs; /* optional inputs come last */

    /* What the file lists as inputs too, but has an initializer for, and is not `overridable`. */
    int fixed_input_count;
    const char *const *fixed_inputs;

    /*
     * Whether inputs may be joined along axis 0 and the outputs split along it, with every row's
     * answer unchanged. Each input then has the same number of rows, and so has each output.
     */
    bool batchable;
    const char *batching_reason; /* why or why not, naming the node that mixes rows */

    bool takes_packs, skips_padding; /* see run_options */

    /*
     * Its format does not hold inputs to their shapes. If it is small, it then has a second graph
     * for those that do not fit their ports, of which `batchable` says nothing.
     */
    bool shapes_are_advice;

    bool is_tabular; /* a classical model, to which NaN and "" are missing values */

    /* Its own strings that begin or end with white space, such as a category " Private". */
    int padded_string_count;
    const struct span *padded_strings;

    size_t weight_bytes;

    /* What the file says of itself. */
    int metadata_count;
    const struct model_metadata *metadata;

    struct quantizing quantizing;
};

struct model_format {
    const char *platform;   /* its name in the Open Inference Protocol */
    const char *suffix;     /* of its models' files, or NULL if they all have the usual name */
    const char *usual_file; /* which is the one to load in a folder that has several */
};

/* By the file's name alone; NULL if it is none's. A load reads such a file as the main format. */
const struct model_format *model_format_of(const char *path);
const struct model_format *model_main_format(void);

/* An input or output as a signature declares it, which is not always how it is. */
struct declared_port {
    const char *name, *tensor_name;
    enum dtype dtype;
    struct shape shape;
};

struct signature_info {
    int same_as; /* the first signature that is the same function, so that one model serves both */
    const char *method;
    int input_count, output_count;
    const struct declared_port *inputs, *outputs;
};

/* The ways in which a model may be called, each of which is loaded by itself. */
struct signature_list {
    int count;                          /* at least 1 */
    const char *const *names;           /* the default first; valid UTF-8 */
    const struct signature_info *infos; /* NULL if the format declares none */
};

/* The list lives as long as the arena, which must be guarded. */
bool model_signatures(const char *path, struct arena *arena, struct signature_list *list,
                      struct error *error);

/*
 * From a Hugging Face config.json alone: whether weights in safetensors beside it would be built
 * into a model. If not, the ERROR_UNSUPPORTED has the command that exports it.
 */
bool model_check_architecture(const char *config_path, struct error *error);

/* NULL on failure. An ERROR_UNSUPPORTED has its full list in `report->unsupported`. */
struct model *model_load(const char *path, const struct model_options *options,
                         struct load_report *report, struct error *error);
void model_free(struct model *model); /* accepts NULL; no run may be under way */

/* Appends the paths of the other files that a load would read, each with its NUL byte. */
bool model_list_data_files(const char *path, struct text *paths, struct error *error);

/* One tensor of a file of weights, such as a model.safetensors, as FP32 in a guarded arena. */
bool model_read_tensor(const char *path, const char *name, struct arena *arena,
                       struct tensor *tensor, struct error *error);

/* Looks in the files for weights that a copy has yet to write. */
bool model_measure_zeros(const char *path, struct zeros *zeros, struct error *error);

/* Valid for as long as the model. */
const struct model_info *model_info(const struct model *model);

/* A node of the optimized graph. Strings live as long as the model. */
struct node_info {
    const char *name, *op;
    /* A tuned one, or "reference", "view" (no work) or "planner" (once a shape). */
    const char *kernel;
    int device;            /* from a placement, or ANY_DEVICE */
    const struct gpu *gpu; /* where it runs, or NULL. A step that copies names the GPU's side */

    /* The nodes of the file whose work it does, ending with NULL. NULL for a step like a copy. */
    const char *const *origins;
};

int model_node_count(const struct model *model);
struct node_info model_node(const struct model *model, int index);

/* The optimized graph as text, a node a line, with types, shapes and kernels. */
void model_print(const struct model *model, struct text *text);

/* Checks one input's type and shape. The ERROR_INVALID gives its name and both forms. */
bool model_check_input(const struct model *model, int index, const struct tensor *tensor,
                       struct error *error);

/* Whether executor_run() would try inputs that fail that check. See `shapes_are_advice`. */
bool model_takes_other_shapes(const struct model *model, const struct tensor *inputs);

struct plan_counts {
    uint64_t hits, misses;
};

struct plan_counts model_plan_counts(const struct model *model);

/* ---- Running --------------------------------------------------------------------------------- */

/* One thread's working memory, for any model. It grows to fit, and is then reused. */
struct executor;

struct executor *executor_create(void);        /* NULL when memory is short */
void executor_free(struct executor *executor); /* accepts NULL */

struct executor_usage {
    /* Of what executor_shed frees. The second was needed by the runs since the last call. */
    size_t held_bytes, needed_bytes;
};

struct executor_usage executor_take_usage(struct executor *executor);

/*
 * Frees the host's memory that it keeps for its next run, and a large share of a GPU's that no
 * rehearsal has needed. Any thread may, between runs.
 */
void executor_shed(struct executor *executor, bool keeps_outputs);

/* Opens its stream on a GPU now, which is slow, rather than in its first run there. */
bool executor_open_stream(struct executor *executor, const struct gpu *gpu, struct error *error);

struct step_profile {
    struct node_info node;
    int64_t start_ns, wall_ns;
    int64_t cpu_ns;      /* of all the threads that took part */
    double flops, bytes; /* the arithmetic, and the size of the inputs and outputs */
    int64_t setup_ns;    /* spent before start_ns, only because the step is being timed */
};

/* Lets an input of floats be given as UINT8, whose levels stand for values of the input's type. */
struct image_levels {
    int input;
    int axis;                      /* of at most 3 channels; -1 if there is only one */
    const uint64_t (*values)[256]; /* by channel and level, each in the first bytes of its word */
};

/*
 * Whether a GPU of the model gains by taking that input so: it makes the same values of levels of
 * this shape as the host does, and gets them sooner. If it tries and does not, it has a warning.
 */
bool model_confirm_levels(const struct model *model, const struct image_levels *levels,
                          const struct shape *shape);

struct run_options {
    struct team team; /* the threads that may share each step, and the flag that stops the run */

    /* If set, called after each step by the thread that ran it. Steps then run one at a time. */
    void (*on_step)(void *context, const struct step_profile *step);
    void *context;

    /*
     * Has a worker of a device call `job` with a team of its own, and returns when it has. A job
     * never calls this itself, and needs no executor. If it is NULL, placed nodes run like the
     * rest.
     */
    void (*run_on)(void *devices, int device, void (*job)(void *argument, const struct team *team),
                   void *argument);
    void *devices;

    /*
     * If set, each input is [1, tokens], and each text gets the answer that it would alone. An
     * output is then [1, tokens, ...] if it has the length of a text, and otherwise [texts, ...].
     *
     * A model that skips padding takes [texts, length] all the same. Only so many tokens of each
     * row as the pack says are then sure to be computed.
     */
    const struct pack *pack;

    bool repeats_draws; /* random numbers are the same in every such run, to compare two models */

    const struct image_levels *levels; /* may be NULL */

    /*
     * Part of a load, on a shape that requests will have. A GPU chooses its algorithms for it if
     * it has not yet, and the executor keeps what it records.
     */
    bool is_rehearsal;
};

/*
 * Runs a model, with tensors in the order of its ports. Input data is aligned for its type, and
 * is only read. The outputs are valid until this executor runs again, and while the model and the
 * inputs are. Wrong inputs, an index out of range among them, are an ERROR_INVALID; a run that
 * needs too much memory is an ERROR_LIMIT. After an ERROR_FATAL, no run on a GPU will succeed.
 * Shapes that were run before allocate nothing.
 */
bool executor_run(struct executor *executor, const struct model *model, const struct tensor *inputs,
                  struct tensor *outputs, const struct run_options *options, struct error *error);

/* Makes an output of the last run live as long as an arena, with no copy. False if refused. */
bool executor_give_output(struct executor *executor, int index, struct arena *arena);

/* ---- The machine ----------------------------------------------------------------------------- */

/* "avx512", "avx2" or "generic": the best that the CPU has, or a lower one named by INFERD_ISA. */
const char *engine_instruction_set(void);

/* Runs a small network on a GPU, or given NULL on the CPU, and compares it with the plain code. */
bool engine_self_test(const struct gpu *gpu, struct error *error);

#endif
