/* Makes rows of texts: encodes each, cuts it to fit, and puts the template's tokens around it. */
#include "server/processing/text/rows.h"

#include "server/common/utf8.h"
#include "server/processing/text/tokenizer/tokenizer.h"

#include <inttypes.h>

enum { NO_LIMIT = INT32_MAX, MOST_COMPARED_TOKENS = 1 << 14 };

const struct text_fact GIVEN_FACTS[] = {
    [IN_TEXTS] = {FACT_TEXTS, DTYPE_BYTES, 1},
    [IN_SECOND_TEXTS] = {FACT_SECOND_TEXTS, DTYPE_BYTES, 1},
    [IN_PROMPT_NAME] = {FACT_PROMPT_NAME, DTYPE_BYTES},
    [IN_TRUNCATE] = {FACT_TRUNCATE, DTYPE_BOOL},
    [IN_TRUNCATE_LEFT] = {FACT_TRUNCATE_LEFT, DTYPE_BOOL},
    [IN_SPECIAL_TOKENS] = {FACT_SPECIAL_TOKENS, DTYPE_BOOL},
    [IN_UNLIMITED] = {FACT_UNLIMITED, DTYPE_BOOL},
    [IN_MAX_TOKENS] = {FACT_MAX_TOKENS, DTYPE_I64},
    [IN_SECOND_MAX_TOKENS] = {FACT_SECOND_MAX_TOKENS, DTYPE_I64},
    [IN_OVERLAP] = {FACT_OVERLAP, DTYPE_I64},
};

const struct text_fact MADE_FACTS[] = {
    [OUT_TOKEN_IDS] = {FACT_TOKEN_IDS, DTYPE_I32, 1},
    [OUT_TOKEN_TYPES] = {FACT_TOKEN_TYPES, DTYPE_I32, 1},
    [OUT_TOKEN_COUNTS] = {FACT_TOKEN_COUNTS, DTYPE_I64, 1},
    [OUT_PROMPT_COUNTS] = {FACT_PROMPT_COUNTS, DTYPE_I64, 1},
    [OUT_ROW_TEXTS] = {FACT_ROW_TEXTS, DTYPE_I64, 1},
    [OUT_TRUNCATED] = {FACT_TRUNCATED, DTYPE_I64},
    [OUT_SPECIAL_MASK] = {FACT_SPECIAL_MASK, DTYPE_BOOL, 1},
    [OUT_OFFSETS] = {FACT_OFFSETS, DTYPE_I32, 2},
};

struct job {
    const struct tokenizer *tokenizer;
    const struct work *work;

    /* What the request and the config come to. */
    struct span prompt;
    bool truncates, from_end, adds_specials;
    int64_t limit, second_limit, overlap, prompt_count;

    struct encoder encoder;
    struct encoding encodings[2];
    struct text prompted; /* the prompt and a first text */
    int64_t first_index;  /* of the text in encodings[0], or -1 */

    struct text columns[OUT_COUNT];
    int64_t truncated_count;
};

/* Some of the tokens of an encoding. */
struct stretch {
    int64_t first, count;
};

#define append_to(job, column, type, value) \
    text_append(&(job)->columns[column], &(type){value}, sizeof(type))

/* ---- Writing a row --------------------------------------------------------------------------- */

/* Takes a token's spaces off its offsets, a character of the text for each. */
static void trim(struct token *token, struct span text, bool keeps_one)
{
    int32_t leading = keeps_one && token->leading_spaces == 1 ? 0 : token->leading_spaces;
    for (; leading > 0 && token->start < token->end; leading--)
        while (++token->start < token->end && is_trailing_byte(text.data[token->start]))
            continue;
    for (int32_t left = token->trailing_spaces; left > 0 && token->end > token->start; left--)
        while (--token->end > token->start && is_trailing_byte(text.data[token->end]))
            continue;
}

static void append_token(struct job *job, struct token token, int32_t type, bool is_special)
{
    append_to(job, OUT_TOKEN_IDS, int32_t, token.id);
    append_to(job, OUT_TOKEN_TYPES, int32_t, type);
    append_to(job, OUT_SPECIAL_MASK, bool, is_special);
    append_to(job, OUT_OFFSETS, int32_t, token.start);
    append_to(job, OUT_OFFSETS, int32_t, token.end);
}

static void append_text(struct job *job, const struct template_item *item, struct stretch stretch)
{
    const struct encoding *encoding = &job->encodings[item->text];
    int32_t prompt_bytes = item->text == 0 ? (int32_t)job->prompt.size : 0;
    for (int64_t i = 0; i < stretch.count; i++) {
        struct token token = *encoding_at(encoding, stretch.first + i);
        trim(&token, encoding->text, job->tokenizer->keeps_first_space && (!i || !token.start));
        token.start = (int32_t)max_i64(token.start - prompt_bytes, 0);
        token.end = (int32_t)max_i64(token.end - prompt_bytes, 0);
        append_token(job, token, item->type, false);
    }
}

static void append_row(struct job *job, int64_t index, const struct template *template,
                       const struct stretch *stretches)
{
    int64_t count = 0;
    for (const struct template_item *item = template->items;
         item < template->items + template->count; item++) {
        if (item->text != ABSENT)
            append_text(job, item, stretches[item->text]);
        else if (job->adds_specials)
            append_token(job, (struct token){item->id}, item->type, true);
        count += item->text != ABSENT ? stretches[item->text].count : job->adds_specials;
    }
    append_to(job, OUT_TOKEN_COUNTS, int64_t, count);
    append_to(job, OUT_PROMPT_COUNTS, int64_t, min_i64(job->prompt_count, count));
    append_to(job, OUT_ROW_TEXTS, int64_t, index);
}

/* ---- Fitting --------------------------------------------------------------------------------- */

static bool encode(struct job *job, int side, int64_t wanted)
{
    return encoder_run(&job->encoder, &job->encodings[side], wanted, job->from_end,
                       job->work->error);
}

static int64_t length_of(const struct job *job, int side)
{
    return min_i64(encoding_count(&job->encodings[side]), side ? job->second_limit : NO_LIMIT);
}

static int shorter_so_far(const struct job *job)
{
    return length_of(job, 1) < length_of(job, 0);
}

/* The text with fewer tokens, or the first of equals. Two vast ones are told apart by their bytes.
 */
static bool find_shorter(struct job *job, int *side)
{
    while (length_of(job, *side = shorter_so_far(job)) <= MOST_COMPARED_TOKENS) {
        if (job->encodings[*side].is_whole || (*side && length_of(job, 1) == job->second_limit))
            return true;
        if (!encode(job, *side, min_i64(2 * length_of(job, !*side), MOST_COMPARED_TOKENS)))
            return false;
    }
    *side = job->encodings[1].text.size < job->encodings[0].text.size;
    return true;
}

/* The longer is cut first. If both must be, the odd token goes to the longer. */
static bool share_room(struct job *job, int64_t room, struct stretch stretches[2])
{
    int shorter = shorter_so_far(job);
    int64_t least = length_of(job, shorter);
    if (least > room / 2 && room % 2 && !find_shorter(job, &shorter))
        return false;
    stretches[shorter].count = min_i64(least, room / 2);
    stretches[!shorter].count = room - stretches[shorter].count;
    return true;
}

static bool append_windows(struct job *job, int64_t index, int64_t room)
{
    if (job->overlap >= room)
        return error_fail(job->work->error, ERROR_INVALID,
                          "an overlap of %" PRId64 " tokens leaves none of the %" PRId64
                          " that a row has for text",
                          job->overlap, room);
    int64_t count = encoding_count(job->encodings);
    for (int64_t first = 0; !job->columns[OUT_OFFSETS].failed; first += room - job->overlap) {
        append_row(job, index, job->tokenizer->templates,
                   &(struct stretch){first, min_i64(room, count - first)});
        if (first + room >= count)
            break;
    }
    return true;
}

static bool fail_too_long(const struct job *job, int64_t index, int64_t count, bool is_pair)
{
    bool is_exact = true;
    for (int side = 0; side <= is_pair; side++)
        is_exact &= job->encodings[side].is_whole && !job->encodings[side].is_clipped;
    return error_fail(job->work->error, ERROR_INVALID,
                      "%s %" PRId64 " has %s%" PRId64 " tokens, but the limit is %" PRId64
                      "; shorten it, or allow truncation",
                      is_pair ? "pair" : "text", index, is_exact ? "" : "at least ", count,
                      job->limit);
}

static bool set_text(struct job *job, int side, struct span text, int64_t index)
{
    if (text.size > NO_LIMIT - job->prompt.size)
        return error_fail(job->work->error, ERROR_LIMIT, "text %" PRId64 " is over 2 GB", index);
    if (!utf8_is_valid(text))
        return error_fail(job->work->error, ERROR_INVALID,
                          "text %" PRId64 " is not valid UTF-8, or has half of a surrogate pair",
                          index);
    if (side == 0 && job->prompt.size) {
        job->prompted.length = 0;
        text_append(&job->prompted, job->prompt.data, job->prompt.size);
        text_append(&job->prompted, text.data, text.size);
        text = (struct span){job->prompted.data, job->prompted.length};
    }
    job->encodings[side].text = text.size ? text : span_of("");
    return !job->prompted.failed || error_no_memory(job->work->error);
}

static bool add_text(struct job *job, int64_t index, const struct tensor *firsts,
                     struct span second)
{
    bool is_pair = second.data, has_windows = job->overlap >= 0 && !is_pair;
    const struct template *template = &job->tokenizer->templates[is_pair];
    int64_t special_count = job->adds_specials ? template->special_count : 0;
    int64_t room = job->limit - special_count, first_index = index % tensor_count(firsts);
    if (room < 0)
        return error_fail(job->work->error, ERROR_INVALID,
                          "a limit of %" PRId64 " tokens is under the template's own %" PRId64,
                          job->limit, special_count);
    if (first_index != job->first_index &&
        !(set_text(job, 0, ((const struct span *)firsts->data)[first_index], first_index) &&
          encode(job, 0, job->overlap >= 0 ? NO_LIMIT : job->limit)))
        return false;
    job->first_index = first_index;
    if (is_pair && !(set_text(job, 1, second, index) && encode(job, 1, job->limit)))
        return false;

    struct stretch stretches[] = {{0, length_of(job, 0)}, {0, is_pair ? length_of(job, 1) : 0}};
    int64_t count = stretches[0].count + stretches[1].count;
    if (count > room && has_windows)
        return append_windows(job, index, room);
    if (count > room && !job->truncates)
        return fail_too_long(job, index, count + special_count, is_pair);
    bool is_cut = job->encodings[0].is_clipped || (is_pair && job->encodings[1].is_clipped);
    if (is_cut && !job->truncates)
        return error_fail(job->work->error, ERROR_INVALID,
                          "text %" PRId64 " has over a megabyte with hardly a token; shorten it, "
                          "or allow truncation",
                          index);
    if (count > room && !is_pair)
        stretches[0].count = room;
    else if (count > room && !share_room(job, room, stretches))
        return false;
    for (int side = 0; side <= is_pair; side++) {
        int64_t dropped = encoding_count(&job->encodings[side]) - stretches[side].count;
        stretches[side].first = job->from_end ? dropped : 0;
        is_cut |= dropped > 0;
    }
    job->truncated_count += is_cut;
    append_row(job, index, template, stretches);
    return true;
}

/* ---- A request ------------------------------------------------------------------------------- */

static int64_t option(const struct tensor *in, int index, int64_t usual)
{
    return in[index].dtype == DTYPE_NONE ? usual : tensor_get_int(&in[index], 0);
}

static bool choose_prompt(struct job *job, const struct text_state *state,
                          const struct tensor *name)
{
    job->prompt = state->prompt;
    if (name->dtype != DTYPE_NONE) {
        int place = names_require(&state->prompt_names, "prompt", *(const struct span *)name->data,
                                  job->work->error);
        if (place == NO_NAME)
            return false;
        job->prompt = state->prompts[place];
    }
    if (!job->prompt.size)
        return true;
    /* As sentence-transformers counts it: encoded alone, less a special token at the end. */
    const struct template *template = job->tokenizer->templates;
    job->encodings[0].text = job->prompt;
    if (!encode(job, 0, NO_LIMIT))
        return false;
    job->prompt_count = encoding_count(job->encodings);
    if (job->adds_specials)
        job->prompt_count +=
            template->special_count - (template->items[template->count - 1].text == ABSENT);
    return true;
}

static bool add_texts(struct job *job, const struct tensor *firsts, const struct tensor *seconds)
{
    bool has_seconds = seconds->dtype != DTYPE_NONE;
    int64_t first_count = tensor_count(firsts);
    int64_t count = has_seconds ? tensor_count(seconds) : first_count;
    if (first_count != count && first_count != 1)
        return error_fail(job->work->error, ERROR_INVALID,
                          "there are %" PRId64 " first texts, but %" PRId64 " second ones",
                          first_count, count);
    for (int64_t i = 0; i < count; i++)
        if (!add_text(job, i, firsts,
                      has_seconds ? ((const struct span *)seconds->data)[i] : (struct span){NULL}))
            return false;
    return true;
}

static bool deliver(struct job *job, struct tensor *out)
{
    append_to(job, OUT_TRUNCATED, int64_t, job->truncated_count);
    for (int i = 0; i < OUT_COUNT; i++) {
        const struct text *column = &job->columns[i];
        struct text_fact fact = MADE_FACTS[i];
        int64_t count = (int64_t)(column->length / dtype_size(fact.dtype));
        out[i] = (struct tensor){fact.dtype, {fact.rank, {fact.rank == 2 ? count / 2 : count, 2}}};
        if (column->failed ||
            !(out[i].data = arena_copy(job->work->arena, column->data, column->length)))
            return error_no_memory(job->work->error);
    }
    return true;
}

bool make_rows(const void *state, const struct tensor *in, struct tensor *out,
               const struct work *work)
{
    const struct text_info *info = &((const struct text_state *)state)->info;
    struct account *account = work->arena->account;
    int64_t limit = option(in, IN_UNLIMITED, false) ? NO_LIMIT : info->max_tokens;
    struct job job = {
        info->tokenizer,
        work,
        .truncates = option(in, IN_TRUNCATE, info->truncate),
        .from_end = option(in, IN_TRUNCATE_LEFT, info->tokenizer->truncates_left),
        .adds_specials = option(in, IN_SPECIAL_TOKENS, true),
        .limit = clamp_i64(option(in, IN_MAX_TOKENS, limit), 0, limit),
        .second_limit = clamp_i64(option(in, IN_SECOND_MAX_TOKENS, NO_LIMIT), 0, NO_LIMIT),
        .overlap = option(in, IN_OVERLAP, -1),
        .encoder = encoder_start(info->tokenizer, work->team, account),
        .encodings = {{.list.account = account}, {.list.account = account}},
        .prompted.account = account,
        .first_index = -1,
    };
    for (int i = 0; i < OUT_COUNT; i++)
        job.columns[i].account = account;
    bool ok = choose_prompt(&job, state, &in[IN_PROMPT_NAME]) &&
              add_texts(&job, &in[IN_TEXTS], &in[IN_SECOND_TEXTS]) && deliver(&job, out);
    for (int i = 0; i < OUT_COUNT; i++)
        text_free(&job.columns[i]);
    text_free(&job.encodings[0].list);
    text_free(&job.encodings[1].list);
    text_free(&job.prompted);
    encoder_free(&job.encoder);
    return ok;
}

bool spell_tokens(const void *state, const struct tensor *in, struct tensor *out,
                  const struct work *work)
{
    const struct tokenizer *tokenizer = ((const struct text_state *)state)->info.tokenizer;
    const int32_t *ids = in->data;
    if (!work_allocate(work, out, DTYPE_BYTES, in->shape))
        return false;
    struct span *spellings = out->data;
    for (int64_t i = 0, count = tensor_count(in); i < count; i++)
        spellings[i] = ids[i] < tokenizer->id_count ? tokenizer->spellings[ids[i]] : span_of("");
    return true;
}
