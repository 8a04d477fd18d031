/*
 * What the planner's own files share. It works out shapes, then drafts steps, then lays out memory.
 */
#ifndef INFERD_RUNTIME_PLANNER_H
#define INFERD_RUNTIME_PLANNER_H

#include "engine/runtime/memory_plan.h"
#include "engine/runtime/plan.h"

/* Memory that one value and all views of it share. */
struct buffer {
    enum place place;
    size_t where;
    const struct gpu *gpu; /* NULL on the host */
    struct lifetime lifetime;
    int last_reader;            /* the only draft in its last wave; NO_INDEX if there are several */
    struct buffer *overwritten; /* whose memory it takes over */
    const struct draft *maker;
    struct reading {
        const struct draft *draft;
        int input;
        struct reading *next;
    } * readings;
    struct buffer *whole;     /* of which it is some columns, `where` bytes in */
    bool has_place;           /* its lifetime is listed for the arena */
    struct buffer *next_copy; /* the same bytes, on other devices */
    void *kept;               /* fixed data that lasts: a constant's, or the plan's own copy */
};

/* What the planner knows of a value. The tensor has data if that is known too. */
struct local {
    struct tensor tensor;
    struct buffer *buffer;
};

/* A step whose operands have no places yet. A constant, or one that is left out, has no buffer. */
struct draft {
    struct step step;
    int index; /* in the order of drafting */
    struct local *operands;
    int input_count;
    struct buffer *scratch;
    struct kernel_plan offers;
};

struct planner {
    const struct plan_request *request;
    struct error *error;

    struct arena memory, scratch; /* the plan's, and the planner's own */
    struct plan *plan;
    struct local *locals;
    struct draft **drafts;
    int draft_count;
};

static inline struct buffer *new_buffer(struct planner *planner, enum place place, size_t where)
{
    struct buffer *buffer = arena_new(&planner->scratch, struct buffer, 1);
    buffer->place = place;
    buffer->where = where;
    return buffer;
}

static inline struct local *local_of(const struct planner *planner, const struct unit *unit,
                                     int operand)
{
    return unit->locals[operand] == NO_INDEX ? NULL : &planner->locals[unit->locals[operand]];
}

/* Drafts a unit's step, and before it a copy of each input that lies on another device. */
void planner_add_step(struct planner *planner, const struct unit *unit, struct call *call);

/* Drafts the copies that bring the stage's outputs to the host. */
void planner_fetch_outputs(struct planner *planner);

/* Puts the parts that a draft joins or cuts inside their whole, if all their users allow it. */
void planner_place_parts(const struct draft *draft);

/* Makes the plan's steps and results from the drafts. */
void planner_lay_out(struct planner *planner);

#endif
