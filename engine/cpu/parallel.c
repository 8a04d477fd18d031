#include "engine/cpu/parallel.h"

#include "engine/base/numbers.h"

#include <math.h>
#include <stddef.h>

/* Some five microseconds, which is several times what it takes to hand a part to another core. */
#define LEAST_PART_COST 16384

/* Some three milliseconds, after which a thread looks at the flag again. */
#define MOST_SLICE_COST 1e7

/* More than one, so that a core that comes late or runs slowly holds up the others less. */
#define PARTS_PER_LANE 2

#if defined(__x86_64__)
#define FLUSH_DENORMALS 0x8040 /* FTZ and DAZ in MXCSR */
#define get_float_mode __builtin_ia32_stmxcsr
#define set_float_mode __builtin_ia32_ldmxcsr
#elif defined(__aarch64__)
#define FLUSH_DENORMALS (1U << 24) /* FZ in FPCR */

static unsigned get_float_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (unsigned)mode;
}

static void set_float_mode(unsigned mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode) : "memory");
}
#else
#define FLUSH_DENORMALS 0
#define get_float_mode() 0U
#define set_float_mode(mode) (void)(mode)
#endif

struct loop {
    range_task *task;
    const void *context;
    int64_t count, parts, slices; /* of each part */
    const struct cancel *cancel;
};

_Thread_local const struct cancel *parallel_cancel;

static void run_part(void *context, int64_t part, int lane)
{
    const struct loop *loop = context;
    int64_t begin = part_start(loop->count, loop->parts, part),
            end = part_start(loop->count, loop->parts, part + 1);
    int64_t slice = loop->slices > 1 ? div_up(end - begin, loop->slices) : end - begin;
    parallel_cancel = loop->cancel;
    for (; begin < end && !parallel_is_cancelled(); begin += slice)
        loop->task(loop->context, begin, min_i64(begin + slice, end), lane);
    parallel_cancel = NULL;
}

static void run_part_flushed(void *context, int64_t part, int lane)
{
    unsigned mode = get_float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    run_part(context, part, lane);
    set_float_mode(mode);
}

int64_t parallel_parts(const struct team *team, double cost)
{
    int64_t lanes = team_lanes(team), most = lanes > 1 ? lanes * PARTS_PER_LANE : 1;
    if (cost >= (double)most * LEAST_PART_COST)
        return most;
    return clamp_i64((int64_t)(cost / LEAST_PART_COST), 1, lanes);
}

static void run_loop(const struct team *team, struct loop loop, double item_cost, team_task *run)
{
    double cost = (double)loop.count * item_cost;
    loop.parts = min_i64(loop.count, parallel_parts(team, cost));
    loop.cancel = team->cancel;
    if (cost > MOST_SLICE_COST)
        loop.slices =
            (int64_t)fmin(cost / MOST_SLICE_COST / (double)loop.parts + 1, (double)loop.count);
    team_for(team, loop.parts, run, &loop);
}

void parallel_for(const struct team *team, int64_t count, double item_cost, range_task *task,
                  const void *context)
{
    run_loop(team, (struct loop){task, context, count}, item_cost, run_part);
}

void parallel_arithmetic(const struct team *team, int64_t count, double item_cost, range_task *task,
                         const void *context)
{
    run_loop(team, (struct loop){task, context, count}, item_cost, run_part_flushed);
}
