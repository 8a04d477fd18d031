/* Runs small graphs on the CUDA module, built for the host. Whatever goes wrong fails the test. */
#ifndef INFERD_TESTS_RIG_H
#define INFERD_TESTS_RIG_H

#include "engine/runtime/executor.h"
#include "engine/runtime/gpu_module.h"
#include "tests/gpu/nvidia/machine.h"
#include "tests/unit/support/sweep.h"

/* Opened on first use. */
const struct gpu *rig_gpu(int index);

struct rig {
    struct fixture fixture;
    enum precision precision;
    bool searches; /* in rig_check, where no engine may then be dropped */
    struct program *program;
    struct tensor expected[FIXTURE_MAX_PORTS];
};

int64_t rig_events(enum gpu_event event); /* on gpu:1 */

/* The operands are of the type that the first gives. */
enum dtype rig_dtype(enum precision precision);
void rig_start(struct rig *rig, uint64_t seed, enum precision precision);
struct value *rig_input(struct rig *rig, const struct shape *shape);
struct value *rig_constant(struct rig *rig, const struct shape *shape);
struct value *rig_either(struct rig *rig, const struct shape *shape);
struct value *rig_optional(struct rig *rig, const struct shape *shape); /* or NULL */

/* Makes `result` an output, takes the reference's answer, and loads the graph on gpu:1. */
void rig_load(struct rig *rig, struct value *result, const char *kernel);

/* False, with the fixture's error set, if the run fails. A wrong answer fails the test. */
bool rig_run(struct rig *rig, struct executor *executor);
void rig_end(struct rig *rig);

/* All three, with a run that is plain and one that is replayed. Nothing may be left behind. */
void rig_check(struct rig *rig, struct value *result, const char *kernel);

#endif
