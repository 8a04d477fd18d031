/* Spares the copying in a Concat, Split or Slice of the last axis: parts lie inside their whole. */
#include "engine/runtime/planner.h"

static int64_t columns_of(const struct tensor *tensor)
{
    return tensor->shape.dims[tensor->shape.rank - 1];
}

static bool is_free(const struct buffer *buffer)
{
    return buffer && buffer->place == PLACE_ARENA && !buffer->whole;
}

/* Each must know of the gaps between its rows, and must not see it through a Reshape. */
static bool readers_allow(const struct local *part)
{
    for (const struct reading *r = part->buffer->readings; r; r = r->next)
        if (r->input >= r->draft->offers.strided_input_count ||
            !shape_equal(&r->draft->operands[r->input].tensor.shape, &part->tensor.shape))
            return false;
    return true;
}

/* A part that is read after the Concat would keep all of the whole for as long. */
static bool may_be_joined(const struct local *part, const struct draft *concat)
{
    const struct draft *maker = part->buffer->maker;
    const struct local *made = &maker->operands[maker->input_count];
    return part->buffer->lifetime.last_wave == concat->step.wave && maker->offers.output_stride &&
           made->buffer == part->buffer && shape_equal(&made->tensor.shape, &part->tensor.shape);
}

static void place(struct buffer *part, const struct local *whole, int64_t column)
{
    part->whole = whole->buffer;
    part->where = column * dtype_size(whole->tensor.dtype);
    for (const struct reading *r = part->readings; r; r = r->next)
        r->draft->offers.input_strides[r->input] = columns_of(&whole->tensor);
    struct lifetime *lifetime = &whole->buffer->lifetime;
    lifetime->first_wave = (int)min_i64(lifetime->first_wave, part->lifetime.first_wave);
    if (part->lifetime.last_wave >= lifetime->last_wave) {
        lifetime->last_wave = part->lifetime.last_wave;
        whole->buffer->last_reader = NO_INDEX;
    }
}

void planner_place_parts(const struct draft *draft)
{
    bool joins = draft->offers.parts == PARTS_ARE_INPUTS;
    const struct local *whole = &draft->operands[joins ? draft->input_count : 0];
    int first = joins ? 0 : draft->input_count,
        end = joins ? draft->input_count : draft->step.operand_count;
    int64_t column = draft->offers.first_column;
    for (int i = first; i < end && is_free(whole->buffer); i++) {
        const struct local *part = &draft->operands[i];
        if (is_free(part->buffer) && (!joins || may_be_joined(part, draft)) &&
            readers_allow(part)) {
            place(part->buffer, whole, column);
            if (joins)
                *part->buffer->maker->offers.output_stride = columns_of(&whole->tensor);
        }
        column +=
            columns_of(part->buffer ? &part->tensor : &draft->step.unit->node->inputs[i]->tensor);
    }
}
