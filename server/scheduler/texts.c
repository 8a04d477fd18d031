#include "server/scheduler/texts.h"

#include "server/scheduler/buckets.h"

#include <stdlib.h>
#include <string.h>

/* A text of no tokens runs as one of padding. */
static int64_t length_at(const struct task *task, int64_t place)
{
    return task->texts.lengths[task->state.texts.order[place]] ?: 1;
}

/* ---- What goes into a run -------------------------------------------------------------------- */

static int compare_lengths(const void *left, const void *right, void *context)
{
    const int64_t *lengths = context, a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (lengths[a] < lengths[b]) - (lengths[a] > lengths[b]) ?: (a > b) - (a < b);
}

bool texts_begin(const struct batching *batching, struct task *task, struct error *error)
{
    const struct shape *shape = &task->inputs->shape;
    if (shape_count(shape) == 0)
        return error_fail(error, ERROR_INVALID, "there are no tokens to run the model on");
    int64_t rows = shape->dims[0], *order = arena_alloc(task->arena, rows, sizeof *order);
    if (!order)
        return error_no_memory(error);
    for (int64_t row = 0; row < rows; row++)
        order[row] = row;
    if (batching->texts->layout != TEXTS_PACKED)
        qsort_r(order, rows, sizeof *order, compare_lengths, (void *)task->texts.lengths);
    task->state.texts.order = order;
    task->state.rows = rows;
    task->state.rows_done = 0;
    texts_plan_run(batching, task);
    return true;
}

/* Padding may add this share to a run, or else a bucket, which is about what another run costs. */
enum { PADDING_DIVISOR = 16, SKIPPED_PADDING_DIVISOR = 2 };

void texts_plan_run(const struct batching *batching, struct task *task)
{
    const struct text_rule *rule = batching->texts;
    struct task_state *state = &task->state;
    int64_t most_rows = min_i64(state->rows - state->rows_done, batching->max_size);
    int64_t longest = length_at(task, state->rows_done), rows = 1, tokens = longest, real = longest;
    for (; rows < most_rows; rows++) {
        int64_t length = length_at(task, state->rows_done + rows);
        int64_t grown = tokens + (rule->layout == TEXTS_PACKED ? length : longest);
        int64_t share = grown / (rule->skips_padding ? SKIPPED_PADDING_DIVISOR : PADDING_DIVISOR);
        int64_t most_padding = rule->layout == TEXTS_PADDED ? max_i64(share, rule->padding) : 0;
        real += length;
        if (grown > batching->max_tokens || grown - real > most_padding)
            break;
        tokens = grown;
    }
    state->texts.rows = rows;
    state->texts.tokens = tokens;
}

bool texts_can_merge(const struct batching *batching, const struct task *a, const struct task *b)
{
    const struct text_rule *rule = batching->texts;
    if (batching->longest_text)
        return bucket_of_length(batching, length_at(a, 0)) ==
               bucket_of_length(batching, length_at(b, 0));
    int bucket = rule->layout == TEXTS_PADDED ? rule->bucket : 1;
    return rule->layout == TEXTS_PACKED ||
           div_up(length_at(a, 0), bucket) == div_up(length_at(b, 0), bucket);
}

/* ---- Joining --------------------------------------------------------------------------------- */

/* So that plans stay few, a pack is filled up with one more text, of at most a 16th of it. */
static int64_t filled_size(int64_t tokens)
{
    int64_t unit = INT64_C(1) << max_i64((63 - __builtin_clzll(tokens) - 2) / 2, 0);
    return tokens < 32 ? tokens : round_up(tokens, unit);
}

void texts_measure(struct text_run *run)
{
    const struct text_rule *rule = run->batching->texts;
    int64_t tokens = 0, longest = 0;
    run->text_count = 0;
    for (int t = 0; t < run->task_count; t++) {
        const struct task *task = run->tasks[t];
        run->text_count += task->state.texts.rows;
        tokens += task->state.texts.tokens;
        longest = max_i64(longest, length_at(task, task->state.rows_done));
    }
    if (rule->layout == TEXTS_PACKED)
        run->shape = (struct shape){2, {1, run->text_count > 1 ? filled_size(tokens) : tokens}};
    else if (run->is_on_gpu && run->batching->longest_text)
        run->shape = (struct shape){2,
                                    {bucket_of_texts(run->batching, run->text_count),
                                     bucket_of_length(run->batching, longest)}};
    else
        run->shape = (struct shape){2, {run->text_count, longest}};
}

static void *item_at(const struct tensor *tensor, int64_t index, int item_axis)
{
    int64_t size = shape_span(&tensor->shape, item_axis + 1, tensor->shape.rank);
    return (char *)tensor->data + index * size * (int64_t)dtype_size(tensor->dtype);
}

void texts_fill_up(int64_t *starts, const struct shape *rows, int64_t tokens)
{
    int64_t count = rows->dims[0], more = tokens - starts[count];
    for (int64_t row = 0, added = 0; row < count; row++) {
        int64_t length = starts[row + 1] + added - starts[row];
        added += min_i64(more - added, rows->dims[1] - length);
        starts[row + 1] += added;
    }
}

/* A row that only fills the run up counts as a text of one token. */
static void list_computed(struct text_run *run, int64_t *starts)
{
    int count = 0;
    starts[0] = 0;
    for (int t = 0; t < run->task_count; t++)
        for (int64_t n = 0; n < run->tasks[t]->state.texts.rows; n++, count++)
            starts[count + 1] =
                starts[count] + length_at(run->tasks[t], run->tasks[t]->state.rows_done + n);
    for (; count < run->pack.count; count++)
        starts[count + 1] = starts[count] + 1;
    if (run->batching->longest_text)
        texts_fill_up(starts, &run->shape,
                      bucket_of_tokens(starts[count], shape_count(&run->shape)));
    run->computed = (struct pack){count, starts};
}

int64_t texts_start_count(const struct text_run *run)
{
    return 2 * (max_i64(run->text_count, run->shape.dims[0]) + 1);
}

void texts_join(struct text_run *run, const struct tensor *inputs, int64_t *starts)
{
    bool is_packed = run->batching->texts->layout == TEXTS_PACKED;
    int input_count = run->batching->info->input_count, count = 0;
    int64_t total = shape_count(&run->shape);
    for (int i = 0; i < input_count; i++)
        memset(inputs[i].data, 0, tensor_bytes(&inputs[i]));
    starts[0] = 0;
    for (int t = 0; t < run->task_count; t++) {
        const struct task *task = run->tasks[t];
        for (int64_t n = 0; n < task->state.texts.rows; n++, count++) {
            int64_t place = task->state.rows_done + n, length = length_at(task, place);
            for (int i = 0; i < input_count; i++)
                memcpy(item_at(&inputs[i], starts[count], 1),
                       item_at(&task->inputs[i], task->state.texts.order[place], 0),
                       length * dtype_size(inputs[i].dtype));
            starts[count + 1] = starts[count] + (is_packed ? length : run->shape.dims[1]);
        }
    }
    for (int64_t token = starts[count]; token < total; token++)
        for (int i = 0; i < input_count; i++)
            memcpy(item_at(&inputs[i], token, 1), inputs[i].data, dtype_size(inputs[i].dtype));
    for (; starts[count] < total; count++)
        starts[count + 1] = is_packed ? total : starts[count] + run->shape.dims[1];
    run->pack = (struct pack){count, starts};
    if (run->batching->texts->skips_padding)
        list_computed(run, starts + count + 1);
}

/* ---- Cutting apart --------------------------------------------------------------------------- */

/* A text's own part of an output: [tokens, ...], or [1, ...] if it has no length. */
static struct tensor part_of(const struct text_run *run, const struct tensor *outputs, int index,
                             int64_t text, int64_t length)
{
    const struct tensor *output = &outputs[index];
    int axis = run->batching->texts->has_length[index];
    struct tensor part = {output->dtype,
                          {output->shape.rank - axis},
                          item_at(output, axis ? run->pack.starts[text] : text, axis)};
    memcpy(part.shape.dims, output->shape.dims + axis, part.shape.rank * sizeof(int64_t));
    part.shape.dims[0] = axis ? length : 1;
    return part;
}

/* The shape of a task's whole output. False if the run's is not as the trial found it. */
static bool whole_shape(const struct text_run *run, const struct tensor *outputs, int index,
                        const struct task *task, struct shape *shape)
{
    const struct text_rule *rule = run->batching->texts;
    *shape = outputs[index].shape;
    bool fits = shape->rank > rule->has_length[index];
    if (rule->has_length[index]) {
        fits &= shape->dims[0] == run->shape.dims[0] && shape->dims[1] == run->shape.dims[1];
        shape->dims[1] = task->inputs->shape.dims[1];
    } else {
        fits &= shape->dims[0] == run->pack.count;
    }
    shape->dims[0] = task->state.rows;
    return fits;
}

/* Allocates an output in a task's first run, and in the others checks that it is the same. */
static bool has_output(const struct text_run *run, struct task *task, int index,
                       struct tensor wanted, const char *name, struct error *error)
{
    struct tensor *output = &task->outputs[index];
    size_t most_bytes = run->batching->max_output_bytes;
    if (task->state.rows_done > 0)
        return shape_equal(&wanted.shape, &output->shape) ||
               error_fail(error, ERROR_INVALID,
                          "output '%s' has another shape for each text; send one at a time", name);
    if (task->state.texts.rows < task->state.rows &&
        (!shape_is_valid(&wanted.shape) || tensor_bytes(&wanted) > most_bytes))
        return error_fail(error, ERROR_LIMIT,
                          "output '%s' of shape %s is over the model's memory_limit_bytes of %zu",
                          name, shape_string(&wanted.shape), most_bytes);
    *output = wanted;
    output->data = arena_alloc_zeroed(task->arena, tensor_bytes(output), 1);
    return output->data || error_no_memory(error);
}

static bool deliver_output(const struct text_run *run, const struct tensor *outputs, int index,
                           struct task *task, int64_t first, struct error *error)
{
    const struct pooler *pooler = task->texts.pooler;
    const char *name = run->batching->info->outputs[index].name;
    struct tensor wanted = {outputs[index].dtype}, *output = &task->outputs[pooler ? 0 : index];
    if (!whole_shape(run, outputs, index, task, &wanted.shape))
        return error_fail(error, ERROR_INVALID, "output '%s' has shape %s for inputs of shape %s",
                          name, shape_string(&outputs[index].shape), shape_string(&run->shape));
    if (pooler)
        wanted = (struct tensor){DTYPE_F32, {2, {task->state.rows, pooler->width}}};
    if (!has_output(run, task, pooler ? 0 : index, wanted, name, error))
        return false;
    for (int64_t n = 0; n < task->state.texts.rows; n++) {
        int64_t row = task->state.texts.order[task->state.rows_done + n];
        struct tensor part = part_of(run, outputs, index, first + n, task->texts.lengths[row]);
        if (pooler)
            pooler->pool(pooler, &part, task->texts.prompt_counts[row], item_at(output, row, 0));
        else
            memcpy(item_at(output, row, 0), part.data, tensor_bytes(&part));
    }
    return true;
}

bool texts_deliver(const struct text_run *run, const struct tensor *outputs, struct task *task,
                   int64_t first, struct error *error)
{
    int count = run->batching->info->output_count;
    if (task->state.rows_done == 0 &&
        !(task->outputs = arena_new(task->arena, struct tensor, count)))
        return error_no_memory(error);
    if (task->texts.pooler)
        return deliver_output(run, outputs, task->texts.pooler->output, task, first, error);
    for (int i = 0; i < count; i++)
        if (!deliver_output(run, outputs, i, task, first, error))
            return false;
    return true;
}
