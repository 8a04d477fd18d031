/*
 * The scheduler shares each device's workers fairly among the models, and merges requests into
 * batches. Every function may be called from any thread, a task's callbacks included.
 *
 * A request is a task:
 *
 *     task_admit    once its body is here, before any parsing or decoding
 *     task_call     any number of times, to parse or decode on a worker
 *     task_run      to run the model
 *     task_end      always, if it was admitted
 */
#ifndef INFERD_SCHEDULER_SCHEDULER_H
#define INFERD_SCHEDULER_SCHEDULER_H

#include "server/common/settings.h"
#include "server/metrics/metrics.h"
#include "server/scheduler/batch.h"

struct scheduler;

/* The requests of one version of one model. */
struct queue;

/*
 * Both fail with an ERROR_BUSY, and count the refusal, when the queue is full. queue_has_room()
 * reserves nothing: it is for turning a request away before its body is stored.
 */
bool queue_has_room(struct queue *queue, size_t body_bytes, struct error *error);
bool task_admit(struct task *task, struct queue *queue, size_t body_bytes, struct error *error);

/* For a part of a request that has been admitted: no queue refuses it. */
void task_enter(struct task *task, struct queue *queue);

void task_call(struct task *task, task_callback *callback);

/*
 * Runs the model, merged, padded or split as its config allows. The inputs must have passed
 * queue_check_inputs().
 */
void task_run(struct task *task, task_callback *callback);

/*
 * Before task_run() on a queue that has a rule for texts, once the inputs are set and are all of
 * one shape. Zeroed `texts` make them plain tensors again, on any queue.
 */
bool task_set_texts(struct task *task, const struct queue *queue, struct task_texts texts,
                    struct error *error);

/* Takes an admitted task, between two steps, to another queue, which cannot refuse it. */
void task_move(struct task *task, struct queue *queue);

/* Gives back the task's room, and does nothing if it has none. The queue must still exist. */
void task_end(struct task *task);

/*
 * For a thread with several requests in hand, which must not sleep between these two. Its brief
 * runs wake a worker only at the end, as one that is woken for each would take its core each time.
 */
void scheduler_begin_burst(void);
void scheduler_end_burst(struct scheduler *scheduler);

/*
 * As model_check_input() for each, but it allows many rows where the model has a fixed batch of 1.
 * On failure, `wrong` is the input whose own type or shape is at fault, or -1. `levels` is as in a
 * task.
 */
bool queue_check_inputs(const struct queue *queue, const struct tensor *inputs,
                        const struct image_levels *levels, int *wrong, struct error *error);

/* ---- Set-up ---------------------------------------------------------------------------------- */

/*
 * Starts the workers, and logs the devices. The calling thread, and so every thread that it starts
 * later, is confined to their cores. It borrows `settings`.
 */
struct scheduler *scheduler_create(const struct settings *settings, struct error *error);
void scheduler_free(struct scheduler *scheduler); /* accepts NULL; its queues must be gone */

enum { MAX_DEVICES = 64 }; /* so that a set of them is a uint64_t */

/* Device `i` is "cpu:i" up to the count of those. GPUs follow in the order of their first use. */
int scheduler_cpu_count(const struct scheduler *scheduler);
const char *scheduler_default_devices(const struct scheduler *scheduler); /* as in the settings */
int scheduler_device_count(const struct scheduler *scheduler);
const char *scheduler_device_name(const struct scheduler *scheduler, int device);
const struct gpu *scheduler_device_gpu(const struct scheduler *scheduler, int device); /* or NULL */
const struct core_plan *scheduler_device_cores(const struct scheduler *scheduler, int device);
int64_t scheduler_busy_ns(const struct scheduler *scheduler, int device, int worker);

/*
 * The name of the device that runs a node, in a run that the device named `home` took. It is "cpu"
 * for what a GPU's worker computes itself, and `home`, which may be NULL, for a CPU's own nodes.
 */
const char *scheduler_node_device(const struct scheduler *scheduler, struct node_info node,
                                  const char *home);

void scheduler_write_metrics(const struct scheduler *scheduler, struct text *text);

/* ---- GPUs: one thread at a time may open them ------------------------------------------------ */

/* The device of the GPU with this index, whose workers are started the first time. */
bool scheduler_open_gpu(struct scheduler *scheduler, int index, int *device, struct error *error);

/* Has each worker of a device open its stream on a GPU, between two runs, and waits for all. */
bool scheduler_open_streams(struct scheduler *scheduler, int device, const struct gpu *gpu,
                            struct error *error);

void scheduler_take_gpu_warnings(const struct scheduler *scheduler, struct text *warnings);

/* Until a GPU has been opened it goes by the files in this folder, such as /dev, and loads no CUDA.
 */
int scheduler_count_unused_gpus(const struct scheduler *scheduler, const char *device_folder);

/* Keeps the first ERROR_FATAL, and ignores other errors. Runs report their own. */
void scheduler_report(struct scheduler *scheduler, const struct error *error);
const struct error *scheduler_fatal_error(const struct scheduler *scheduler); /* or NULL */

/* Has that error call `alarm`, once and on any thread. Set it before the first load. */
void scheduler_set_alarm(struct scheduler *scheduler, void (*alarm)(void));

/* ---- Queues ---------------------------------------------------------------------------------- */

/* The queue borrows all that this points to. */
struct queue_options {
    const struct batching *batching;
    struct model *const *replicas; /* one for each device; NULL where the model does not run */
    int threads;                   /* the most that share one run; 0 is all of a device's */
    struct series *series;
};

struct queue *queue_create(struct scheduler *scheduler, const struct queue_options *options);
void queue_free(struct queue *queue); /* accepts NULL; its tasks must have ended */

/* What requests are expected to be like. Where rows are merged, their number does not count. */
struct repertoire {
    const struct shape *shapes; /* for each kind of request, those of all the inputs */
    int count;
    int64_t longest_text; /* or 0 */
};

/*
 * Before the queue's first task, has its GPUs choose algorithms for every bucket of those, and
 * record it. What cannot be run is left out with a warning; only a fault of a GPU fails.
 * `batching` is the queue's own, and gets its `longest_text`.
 */
bool queue_rehearse(struct queue *queue, struct batching *batching,
                    const struct repertoire *repertoire, struct text *warnings,
                    struct error *error);

#endif
