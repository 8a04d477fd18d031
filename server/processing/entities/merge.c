/* Merges tokens into words, and words into entities, by the rules of Transformers' pipeline. */
#include "server/processing/entities/tagger.h"

#include <math.h>
#include <stdlib.h>

struct merging {
    struct entities *entities;
    const struct tagger *tagger;
    const struct window *window;
    const struct work *work;
    double *token_scores, *word_scores; /* for each class */

    /* The entity that the next word may join, which has the label of its first word. */
    struct entity open;
    int64_t word_count;
    double score_sum;
};

/* ---- Words ----------------------------------------------------------------------------------- */

static struct span text_of(const struct window *window, int64_t token)
{
    const int32_t *offsets = window->offsets[token];
    return (struct span){window->text.data + offsets[0], offsets[1] - offsets[0]};
}

static bool is_of_text(const struct window *window, int64_t token)
{
    return !window->is_special[token] && token >= window->prompt_count;
}

/* A token with a mark such as "##" is longer than its text. Without those, spaces part words. */
static bool continues_word(const struct merging *merging, int64_t token)
{
    const struct window *window = merging->window;
    const struct text_info *info = merging->tagger->text;
    if (token == window->token_count || merging->entities->aggregation <= AGGREGATE_SIMPLE ||
        !is_of_text(window, token) || window->ids[token] == info->unknown_id)
        return false;
    if (info->continuation.size)
        return span_count_characters(window->tokens[token]) !=
               span_count_characters(text_of(window, token));
    size_t start = window->offsets[token][0];
    const char *text = window->text.data;
    return start > 0 && text[start - 1] != ' ' &&
           (start == window->text.size || text[start] != ' ');
}

static int64_t best_of(const double *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t class = 1; class < count; class ++)
        best = scores[class] > scores[best] ? class : best;
    return best;
}

static bool score_token(const struct merging *merging, int64_t token, double *scores)
{
    const struct window *window = merging->window;
    const struct port *port = &merging->tagger->port;
    enum score_activation activation = merging->tagger->classes.activation;
    int64_t count = window->class_count;
    for (int64_t class = 0; class < count; class ++)
        scores[class] =
            real_element(port, window->scores, window->first_score + token * count + class);
    double highest = scores[best_of(scores, count)], sum = 0;
    for (int64_t class = 0; class < count; class ++) {
        if (activation != SCORES_AS_THEY_ARE)
            scores[class] = activation == SCORES_SIGMOID ? 1 / (1 + exp(-scores[class]))
                                                         : exp(scores[class] - highest);
        sum += scores[class];
    }
    for (int64_t class = 0; class < count && activation == SCORES_SOFTMAX; class ++)
        scores[class] /= sum;
    return isfinite(sum) || error_fail(merging->work->error, ERROR_INVALID,
                                       "output '%s' holds NaN or an infinity", port->name);
}

/* The word that begins at `word->index`. */
static bool read_word(const struct merging *merging, struct entity *word)
{
    const struct window *window = merging->window;
    enum aggregation aggregation = merging->entities->aggregation;
    double *scores = merging->word_scores, *next = merging->token_scores;
    int64_t count = window->class_count, token = word->index;
    if (!score_token(merging, token, scores))
        return false;
    while (continues_word(merging, ++token)) {
        if (!score_token(merging, token, next))
            return false;
        for (int64_t class = 0; class < count && aggregation == AGGREGATE_AVERAGE; class ++)
            scores[class] += next[class];
        if (aggregation == AGGREGATE_MAX &&
            next[best_of(next, count)] > scores[best_of(scores, count)])
            memcpy(scores, next, count * sizeof *next);
    }
    int64_t best = best_of(scores, count);
    word->label = class_name(&merging->tagger->classes, best, merging->work->arena);
    word->tokens = &window->tokens[word->index];
    word->token_count = token - word->index;
    word->score =
        (float)(scores[best] / (double)(aggregation == AGGREGATE_AVERAGE ? word->token_count : 1));
    word->start = window->offsets[word->index][0];
    word->end = window->offsets[token - 1][1];
    return word->label.data || error_no_memory(merging->work->error);
}

/* ---- Entities -------------------------------------------------------------------------------- */

static bool has_prefix(struct span label, char letter)
{
    return label.size >= 2 && label.data[0] == letter && label.data[1] == '-';
}

static struct span after_dash(struct span label)
{
    const char *dash = memchr(label.data, '-', label.size);
    return dash ? (struct span){dash + 1, label.data + label.size - dash - 1} : label;
}

static struct span tag_of(struct span label)
{
    return has_prefix(label, 'B') || has_prefix(label, 'I') ? after_dash(label) : label;
}

static bool close_entity(struct merging *merging)
{
    struct entities *entities = merging->entities;
    struct entity entity = merging->open;
    if (merging->word_count == 0)
        return true;
    entity.score = (float)(merging->score_sum / (double)merging->word_count);
    merging->word_count = 0;
    merging->score_sum = 0;
    if (entities->aggregation != AGGREGATE_NONE)
        entity.label = after_dash(entity.label);
    for (int64_t i = 0; i < entities->ignored_count; i++)
        if (span_equal(entity.label, entities->ignored_labels[i]))
            return true;
    if (!(entities->items =
              arena_grow(merging->work->arena, entities->items, entities->count, sizeof entity)))
        return error_no_memory(merging->work->error);
    entities->items[entities->count++] = entity;
    return true;
}

static bool add_word(struct merging *merging, const struct entity *word)
{
    struct entity *open = &merging->open;
    bool joins = merging->word_count && merging->entities->aggregation != AGGREGATE_NONE &&
                 !has_prefix(word->label, 'B') &&
                 span_equal(tag_of(word->label), tag_of(open->label));
    if (!joins && !close_entity(merging))
        return false;
    if (!joins)
        *open = *word;
    open->end = word->end;
    open->token_count = word->index + word->token_count - open->index;
    merging->word_count++;
    merging->score_sum += word->score;
    return true;
}

bool entities_add_window(struct entities *entities, const struct tagger *tagger,
                         const struct window *window, const struct work *work)
{
    double *scores = arena_new(work->arena, double, 2 * window->class_count);
    if (!scores)
        return error_no_memory(work->error);
    struct merging merging = {entities, tagger, window, work, scores, scores + window->class_count};
    for (int64_t token = 0; token < window->token_count; token++)
        if (window->ids[token] == tagger->text->unknown_id)
            window->tokens[token] = text_of(window, token);
    for (struct entity word = {0}; word.index < window->token_count;
         word.index += word.token_count) {
        word.token_count = 1;
        if (!team_goes_on(work->team, work->error) ||
            (is_of_text(window, word.index) &&
             !(read_word(&merging, &word) && add_word(&merging, &word))))
            return false;
    }
    return close_entity(&merging);
}

/* ---- Windows --------------------------------------------------------------------------------- */

/* The windows' tokens lie end to end, so their addresses keep the order of equals. */
static int compare_starts(const void *left, const void *right)
{
    const struct entity *a = left, *b = right;
    return a->start - b->start ?: (a->tokens > b->tokens) - (a->tokens < b->tokens);
}

void entities_drop_overlaps(struct entities *entities)
{
    if (entities->count == 0)
        return;
    struct entity *last = entities->items, *end = last + entities->count;
    qsort(last, entities->count, sizeof *last, compare_starts);
    for (const struct entity *next = last + 1; next < end; next++) {
        int32_t longer_by = (next->end - next->start) - (last->end - last->start);
        if (next->start >= last->end)
            *++last = *next;
        else if (longer_by > 0 || (longer_by == 0 && next->score > last->score))
            *last = *next;
    }
    entities->count = last + 1 - entities->items;
}
