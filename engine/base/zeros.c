#include "engine/base/zeros.h"

#include <stdio.h>
#include <string.h>

/* A shorter run of zeros is an embedding's padding, or a pruned channel. */
enum { BLOCK_BYTES = 4096, GAP_BYTES = 64 * 1024, LEAST_RUN_BYTES = 16 };

/* The tensors of one kind. That all of them are zeros is never by design. */
struct tally {
    size_t size_bytes, zero_bytes;
    const struct stored_tensor *first;
};

struct census {
    struct file file;  /* open if it has a path */
    size_t tail;       /* from where it is zeros to its end */
    size_t open_bytes; /* of the layers of zeros just passed, which are a gap if the zeros go on */
    struct tally layers, apart, all;
    struct error *error;
};

static size_t leading_zeros(const char *bytes, size_t size_bytes)
{
    size_t count = 0;
    while (count < size_bytes && !bytes[count])
        count++;
    return count;
}

static size_t at_most(size_t count, size_t limit)
{
    return count < limit ? count : limit;
}

/* Moves `at` to the first byte that is not zero, or to `end`. */
static bool skip_zeros(const struct census *census, size_t *at, size_t end)
{
    char block[BLOCK_BYTES];
    for (size_t length = 0, count = 0; count == length && *at < end; *at += count) {
        length = at_most(end - *at, sizeof block);
        if (!file_read(&census->file, *at, block, length, census->error))
            return false;
        count = leading_zeros(block, length);
    }
    return true;
}

static bool find_tail(struct census *census)
{
    char block[BLOCK_BYTES];
    census->tail = census->file.size_bytes;
    for (size_t length = 0; length == 0 && census->tail > 0;) {
        length = at_most(census->tail, sizeof block);
        if (!file_read(&census->file, census->tail - length, block, length, census->error))
            return false;
        for (; length > 0 && !block[length - 1]; length--)
            census->tail--;
    }
    return true;
}

static void close_file(struct census *census)
{
    if (census->file.path)
        file_close(&census->file);
    census->file.path = NULL;
}

/* A load never reads a tensor that nothing uses, so missing data is no error here. */
static bool turn_to(struct census *census, const struct stored_tensor *tensor, bool *is_there)
{
    struct file *file = &census->file;
    if (!file->path || strcmp(file->path, tensor->path) != 0) {
        close_file(census);
        census->open_bytes = 0;
        struct error problem;
        if (!file_open(file, tensor->path, &problem) && problem.code == ERROR_SYSTEM) {
            *census->error = problem;
            return false;
        }
        if (file->path && !find_tail(census))
            return false;
    }
    *is_there = file->path && tensor->offset <= file->size_bytes &&
                tensor->size_bytes <= file->size_bytes - tensor->offset;
    return true;
}

/* Samples the tensor, so that weights with no gap cost little to read. */
static bool measure_stored(struct census *census, const struct stored_tensor *tensor, bool *is_zero,
                           size_t *gap_bytes)
{
    size_t start = tensor->offset, end = start + tensor->size_bytes;
    size_t written_end = census->tail > start ? at_most(census->tail, end) : start;
    for (size_t at = start; at < written_end; at += GAP_BYTES) {
        size_t run_start = at;
        if (!skip_zeros(census, &at, written_end))
            return false;
        *is_zero = run_start == start && at == end;
        if (*is_zero) {
            census->open_bytes += tensor->is_layer && tensor->is_apart ? end - start : 0;
            continue;
        }
        if (tensor->is_layer &&
            at - run_start >= (census->open_bytes ? LEAST_RUN_BYTES : GAP_BYTES))
            *gap_bytes += census->open_bytes + at - run_start;
        census->open_bytes = 0;
    }
    *is_zero |= written_end == start;
    size_t tail_bytes = end - written_end;
    bool is_long = tail_bytes >= BLOCK_BYTES ||
                   (tail_bytes >= LEAST_RUN_BYTES && tail_bytes >= tensor->size_bytes / 4);
    if (*is_zero ? tensor->is_layer : is_long)
        *gap_bytes += tail_bytes;
    return true;
}

static void add(struct tally *tally, const struct stored_tensor *tensor, size_t zero_bytes)
{
    tally->size_bytes += tensor->size_bytes;
    tally->zero_bytes += zero_bytes;
    if (zero_bytes && !tally->first)
        tally->first = tensor;
}

static bool count_tensor(struct census *census, const struct stored_tensor *tensor)
{
    bool is_zero = false, is_there = true;
    if (tensor->path && !turn_to(census, tensor, &is_there))
        return false;
    if (!is_there)
        return true;
    size_t gap_bytes = 0;
    if (!tensor->path)
        is_zero = leading_zeros(tensor->bytes, tensor->size_bytes) == tensor->size_bytes;
    else if (!measure_stored(census, tensor, &is_zero, &gap_bytes))
        return false;
    add(&census->all, tensor, gap_bytes);
    if (tensor->is_layer)
        add(&census->layers, tensor, is_zero ? tensor->size_bytes : 0);
    if (tensor->is_apart)
        add(&census->apart, tensor, is_zero ? tensor->size_bytes : 0);
    return true;
}

static bool is_all_zeros(const struct tally *tally)
{
    return tally->first && tally->zero_bytes == tally->size_bytes;
}

bool zeros_measure(const struct stored_tensor *tensors, size_t count, struct zeros *zeros,
                   struct error *error)
{
    struct census census = {.error = error};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = count_tensor(&census, &tensors[i]);
    close_file(&census);
    const struct tally *gaps = is_all_zeros(&census.layers)  ? &census.layers
                               : is_all_zeros(&census.apart) ? &census.apart
                                                             : &census.all;
    *zeros = (struct zeros){0};
    if (ok && gaps->first) {
        zeros->gap_share = (double)gaps->zero_bytes / (double)census.all.size_bytes;
        snprintf(zeros->first_gap, sizeof zeros->first_gap, "tensor '%.80s'%s%.300s",
                 gaps->first->name, gaps->first->path ? " in " : "", gaps->first->path ?: "");
    }
    return ok;
}
