#include "engine/cuda/libraries/engines.h"

#include "engine/cuda/status.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_RESULTS = 128, FEW_ENGINES = 4 };

/* ---- Descriptors ----------------------------------------------------------------------------- */

static descriptor create(cudnnStatus_t *status, cudnnBackendDescriptorType_t type)
{
    descriptor made = NULL;
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendCreateDescriptor(type, &made);
    return made;
}

static void destroy(descriptor *descriptors, int64_t count)
{
    while (count-- > 0)
        if (descriptors[count])
            cudnnBackendDestroyDescriptor(descriptors[count]);
}

void descriptor_set(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                    cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendSetAttribute(on, name, type, count, values);
}

void descriptor_set_link(cudnnStatus_t *status, descriptor on, cudnnBackendAttributeName_t name,
                         descriptor to)
{
    descriptor_set(status, on, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &to);
}

void descriptor_finalize(cudnnStatus_t *status, descriptor made)
{
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendFinalize(made);
}

/* Returns how many values there are, up to `most` if that is not 0. */
static int64_t get(cudnnStatus_t *status, descriptor from, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values)
{
    int64_t count = 0;
    if (*status == CUDNN_STATUS_SUCCESS)
        *status = cudnnBackendGetAttribute(from, name, type, most, &count, values);
    return *status != CUDNN_STATUS_SUCCESS ? 0 : most ? min_i64(count, most) : count;
}

/* cuDNN fills descriptors that the caller has made. `links` starts as NULLs; destroy all `most`. */
static int64_t get_links(cudnnStatus_t *status, descriptor from, cudnnBackendAttributeName_t name,
                         cudnnBackendDescriptorType_t type, int64_t most, descriptor *links)
{
    for (int64_t i = 0; i < most; i++)
        links[i] = create(status, type);
    return most ? get(status, from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, links) : 0;
}

/* ---- The graph ------------------------------------------------------------------------------- */

static void free_engines(struct offer *offer)
{
    struct engines *engines = (struct engines *)offer;
    destroy(engines->plans, offer->count);
    destroy(engines->configurations, offer->count);
    destroy(engines->parts, engines->part_count);
    free(engines);
}

struct engines *engines_create(cudnnHandle_t handle, struct engine_rules rules, struct error *error)
{
    struct engines *engines = malloc(sizeof *engines);
    if (engines)
        *engines = (struct engines){{.free = free_engines}, handle, rules};
    else
        error_no_memory(error);
    return engines;
}

descriptor engines_add(struct engines *engines, cudnnBackendDescriptorType_t type)
{
    return engines->parts[engines->part_count++] = create(&engines->status, type);
}

static cudnnDataType_t type_of(enum dtype dtype)
{
    switch (dtype) {
    case DTYPE_F16: return CUDNN_DATA_HALF;
    case DTYPE_BF16: return CUDNN_DATA_BFLOAT16;
    case DTYPE_I32: return CUDNN_DATA_INT32;
    default: return CUDNN_DATA_FLOAT;
    }
}

descriptor engines_add_tensor(struct engines *engines, const struct described_tensor *described)
{
    cudnnStatus_t *status = &engines->status;
    const struct shape *shape = &described->shape;
    descriptor tensor = engines_add(engines, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                   &(cudnnDataType_t){type_of(described->dtype)});
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape->rank,
                   shape->dims);
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, shape->rank,
                   described->strides);
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1,
                   &(int64_t){described->id + 1});
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
                   &(int64_t){16});
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1,
                   &described->is_virtual);
    descriptor_set(status, tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1,
                   &described->is_on_host);
    descriptor_finalize(status, tensor);
    engines->operands |= described->is_virtual ? 0 : 1U << described->id;
    return tensor;
}

void engines_add_graph(struct engines *engines, const descriptor *operations, int count)
{
    cudnnStatus_t *status = &engines->status;
    descriptor graph = engines->graph =
        engines_add(engines, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    descriptor_set(status, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   count, operations);
    descriptor_set(status, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1,
                   &engines->handle);
    descriptor_finalize(status, graph);
}

/* ---- Engines --------------------------------------------------------------------------------- */

/*
 * An FFT's error follows the largest value in the image, and not the result. Winograd spreads an
 * infinity or a NaN over its tile. On FP32 data, a tensor core means TF32.
 */
static bool is_too_coarse(const struct engine_rules *rules, cudnnBackendNumericalNote_t note)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return !rules->allows_tensor_cores;
    default: return false;
    }
}

static bool is_permitted(cudnnStatus_t *status, const struct engine_rules *rules, descriptor engine)
{
    cudnnBackendNumericalNote_t notes[4 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t habits[4 * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    int64_t note_count = get(status, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                             CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), notes);
    int64_t habit_count = get(status, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                              CUDNN_TYPE_BEHAVIOR_NOTE, COUNT_OF(habits), habits);
    for (int64_t i = 0; i < note_count; i++)
        if (is_too_coarse(rules, notes[i]))
            return false;
    for (int64_t i = 0; i < habit_count; i++)
        if (habits[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION && !rules->allows_compiling)
            return false;
    return true;
}

/* The words of a `struct algorithm`. */
struct setting {
    int32_t engine, knob_count;
    struct {
        int32_t type, value;
    } knobs[MAX_KNOBS];
};

_Static_assert(sizeof(struct setting) == sizeof(((struct algorithm){0}).words),
               "one is copied to the other");

static struct algorithm name_of(cudnnStatus_t *status, descriptor configuration, descriptor engine)
{
    int64_t number = 0;
    get(status, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &number);
    descriptor knobs[CUDNN_KNOB_TYPE_COUNTS];
    int64_t count = get_links(status, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                              CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, COUNT_OF(knobs), knobs);
    struct setting setting = {(int32_t)number, (int32_t)min_i64(count, MAX_KNOBS)};
    for (int i = 0; i < setting.knob_count; i++) {
        cudnnBackendKnobType_t type = 0;
        get(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type);
        get(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &number);
        setting.knobs[i].type = type;
        setting.knobs[i].value = (int32_t)number;
    }
    destroy(knobs, COUNT_OF(knobs));
    struct algorithm algorithm = {LIBRARY_CUDNN, setting.engine};
    memcpy(algorithm.words, &setting, sizeof setting);
    return algorithm;
}

static bool is_repeat(const struct offer *offer, int index)
{
    for (int i = 0; i < index; i++)
        if (memcmp(&offer->algorithms[i], &offer->algorithms[index], sizeof(struct algorithm)) == 0)
            return true;
    return false;
}

/* Takes the configuration if it will do. */
static void consider(struct engines *engines, descriptor *configuration)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    descriptor engine;
    get_links(&status, *configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR,
              1, &engine);
    if (is_permitted(&status, &engines->rules, engine)) {
        int index = engines->offer.count;
        engines->offer.algorithms[index] = name_of(&status, *configuration, engine);
        if (status == CUDNN_STATUS_SUCCESS && !is_repeat(&engines->offer, index)) {
            engines->configurations[index] = *configuration;
            engines->offer.count++;
            *configuration = NULL;
        }
    }
    destroy(&engine, 1);
}

/* This takes a small part of the time of the heuristics, which matters inside a request. */
static void rebuild(struct engines *engines, const struct algorithm *algorithm)
{
    struct setting setting;
    memcpy(&setting, algorithm->words, sizeof setting);
    cudnnStatus_t *status = &engines->status;
    descriptor engine = engines_add(engines, CUDNN_BACKEND_ENGINE_DESCRIPTOR), knobs[MAX_KNOBS];
    descriptor_set_link(status, engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, engines->graph);
    descriptor_set(status, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                   &(int64_t){setting.engine});
    descriptor_finalize(status, engine);
    int count = (int)clamp_i64(setting.knob_count, 0, MAX_KNOBS);
    for (int i = 0; i < count; i++) {
        knobs[i] = engines_add(engines, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
        descriptor_set(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1,
                       &(cudnnBackendKnobType_t){setting.knobs[i].type});
        descriptor_set(status, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1,
                       &(int64_t){setting.knobs[i].value});
        descriptor_finalize(status, knobs[i]);
    }
    descriptor configuration = create(status, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    descriptor_set_link(status, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, engine);
    if (count > 0)
        descriptor_set(status, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                       CUDNN_TYPE_BACKEND_DESCRIPTOR, count, knobs);
    descriptor_finalize(status, configuration);
    if (*status == CUDNN_STATUS_SUCCESS)
        consider(engines, &configuration);
    destroy(&configuration, 1);
}

static cudnnStatus_t consult(struct engines *engines, cudnnBackendHeurMode_t mode, int most_offered)
{
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    descriptor heuristic = create(&status, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    engines->parts[engines->part_count++] = heuristic;
    descriptor_set_link(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, engines->graph);
    descriptor_set(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    descriptor_finalize(&status, heuristic);

    descriptor results[MAX_RESULTS];
    int64_t most = min_i64(MAX_RESULTS, get(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                            CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL));
    int64_t count = get_links(&status, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                              CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, most, results);
    for (int64_t i = 0; i < count && engines->offer.count < most_offered; i++)
        consider(engines, &results[i]);
    destroy(results, most);
    return status;
}

cudnnStatus_t engines_plan(struct engines *engines, int index)
{
    if (engines->plans[index])
        return CUDNN_STATUS_SUCCESS;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    int64_t workspace_bytes = 0;
    descriptor plan = create(&status, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    descriptor_set_link(&status, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                        engines->configurations[index]);
    descriptor_set(&status, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
                   &engines->handle);
    descriptor_finalize(&status, plan);
    get(&status, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
        &workspace_bytes);
    if ((size_t)workspace_bytes > engines->rules.workspace_bytes)
        status = CUDNN_STATUS_NOT_SUPPORTED;
    if (status == CUDNN_STATUS_SUCCESS)
        engines->plans[index] = plan;
    else
        destroy(&plan, 1);
    return status;
}

static bool plans_any(struct engines *engines)
{
    for (int i = 0; i < engines->offer.count; i++)
        if (engines_plan(engines, i) == CUDNN_STATUS_SUCCESS)
            return true;
    return false;
}

struct offer *engines_offer(struct engines *engines, const struct algorithm *only, const char *what,
                            struct error *error)
{
    if (only) {
        rebuild(engines, only);
    } else if (engines->status == CUDNN_STATUS_SUCCESS) {
        /* The second list is of engines that take almost anything, so it is left room. */
        engines->status = consult(engines, CUDNN_HEUR_MODE_A, MAX_OFFERED - 8);
        if (engines->offer.count < FEW_ENGINES || !plans_any(engines))
            consult(engines, CUDNN_HEUR_MODE_FALLBACK, MAX_OFFERED);
    }
    if (engines->offer.count > 0 || cudnn_check(engines->status, what, error))
        return &engines->offer;
    free_engines(&engines->offer);
    return NULL;
}

/* ---- Running --------------------------------------------------------------------------------- */

cudnnStatus_t engines_launch(struct engines *engines, int index, cudnnHandle_t handle,
                             void *const *operands, void *workspace)
{
    int64_t uids[MAX_OPERANDS], count = 0;
    void *addresses[MAX_OPERANDS];
    for (int id = 0; id < MAX_OPERANDS; id++) {
        if (engines->operands >> id & 1) {
            uids[count] = id + 1;
            addresses[count++] = operands[id];
        }
    }
    cudnnStatus_t status = engines_plan(engines, index);
    descriptor pack = create(&status, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    descriptor_set(&status, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
                   addresses);
    descriptor_set(&status, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count,
                   uids);
    descriptor_set(&status, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                   &workspace);
    descriptor_finalize(&status, pack);
    if (status == CUDNN_STATUS_SUCCESS)
        status = cudnnBackendExecute(handle, engines->plans[index], pack);
    destroy(&pack, 1);
    return status;
}
