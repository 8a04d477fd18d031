#include "server/protocol/texts.h"

#include "server/processing/results/results.h"
#include "server/processing/text/embedding.h"
#include "server/processing/text/text.h"

#include <inttypes.h>

static const char *const DIRECTIONS[] = {"right", "left", NULL};

const struct field TEXT_FIELDS[] = {
    {"truncate", FIELD_BOOL, .fact = FACT_TRUNCATE},
    {"truncation", FIELD_BOOL, .fact = FACT_TRUNCATE},
    {"truncation_direction", FIELD_CHOICE, .fact = FACT_TRUNCATE_LEFT, .choices = DIRECTIONS},
    {"max_length", FIELD_COUNT, .fact = FACT_MAX_TOKENS},
    {"prompt_name", FIELD_STRING, .fact = FACT_PROMPT_NAME},
    {0},
};

const struct field EMBEDDING_FIELDS[] = {
    {"dimensions", FIELD_COUNT, .fact = FACT_DIMENSIONS},
    {"normalize", FIELD_BOOL, .fact = FACT_NORMALIZE},
    {NULL, FIELD_MORE, .fields = TEXT_FIELDS},
    {0},
};

/* ---- Which models fit ------------------------------------------------------------------------ */

static int tokenizes(const struct pipeline *pipeline)
{
    return pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_TEXTS) != NO_VALUE;
}

static int embeds(const struct pipeline *pipeline)
{
    return pipeline->task == TASK_FEATURE_EXTRACTION;
}

static int reranks(const struct pipeline *pipeline)
{
    return pipeline_find_fact(pipeline, WHOLE_PIPELINE, FACT_RELEVANCE) != NO_VALUE;
}

/* A reranker has a route of its own, and so yields to any other classifier. */
static int classifies(const struct pipeline *pipeline)
{
    return pipeline->task != TASK_TEXT_CLASSIFICATION ? 0 : reranks(pipeline) ? 1 : 2;
}

const struct need TOKENIZER = {tokenizes, "take texts"}, EMBEDDER = {embeds, "embed texts"},
                  RERANKER = {reranks, "rerank texts"},
                  TEXT_CLASSIFIER = {classifies, "classify texts"};

/* ---- Reading --------------------------------------------------------------------------------- */

/* LangChain sends the ids of OpenAI's tokenizer, which would pass for ours and give nonsense. */
static bool refuse_ids(struct scanner scanner)
{
    while (scan_peek(&scanner) == '[')
        scanner.at++;
    return isdigit((unsigned char)scan_peek(&scanner)) &&
           !error_fail(scanner.error, ERROR_INVALID,
                       "token ids are not taken, as they may be another tokenizer's; send the "
                       "texts. With LangChain's OpenAIEmbeddings, set "
                       "check_embedding_ctx_length=False");
}

static bool read_pair(struct scanner *scanner, struct span pair[2])
{
    int count = 0;
    for (scan_array(scanner, "a pair"); scan_item(scanner); count++)
        count < 2 ? scan_string(scanner, "each of a pair", &pair[count]) : scan_skip(scanner);
    return scan_ok(scanner) &&
           (count == 1 || count == 2 ||
            error_fail(scanner->error, ERROR_INVALID,
                       "a list of strings is one text or one pair, but this has %d; send a batch "
                       "as [[\"a\"], [\"b\"], [\"c\"]]",
                       count));
}

static bool read_object(struct exchange *exchange, struct scanner *scanner, enum text_form form,
                        struct span pair[2])
{
    const struct field fields[] = {
        {"text", FIELD_STRING, &pair[0]}, {"text_pair", FIELD_STRING, &pair[1]}, {0}};
    struct span key;
    if (form != TEXTS_DOCUMENTS)
        fields_read(exchange, scanner, "it", fields);
    else
        for (scan_object(scanner, "it"); scan_member(scanner, &key);)
            span_is(key, "text") ? scan_string(scanner, "'text'", pair) : scan_skip(scanner);
    return scan_ok(scanner) && (pair->data || exchange_fail(exchange, "it has no 'text'"));
}

static bool read_item(struct exchange *exchange, struct scanner *scanner, enum text_form form,
                      struct span pair[2])
{
    char next = scan_peek(scanner);
    if (next == '{' && form != TEXTS_PLAIN)
        return read_object(exchange, scanner, form, pair);
    if (next != '"' && form != TEXTS_DOCUMENTS && refuse_ids(*scanner))
        return false;
    return next == '[' && form >= TEXTS_PAIRS ? read_pair(scanner, pair)
                                              : scan_string(scanner, "a text", pair);
}

static bool add_item(struct exchange *exchange, struct scanner *scanner, enum text_form form,
                     struct texts *texts)
{
    struct span pair[2] = {{NULL}};
    if (!read_item(exchange, scanner, form, pair))
        return false;
    struct arena *arena = &exchange->arena;
    if (!(texts->first = arena_grow(arena, texts->first, texts->count, sizeof *pair)) ||
        (form >= TEXTS_PAIRS &&
         !(texts->second = arena_grow(arena, texts->second, texts->count, sizeof *pair))))
        return error_no_memory(&exchange->error);
    texts->first[texts->count] = pair[0];
    if (texts->second)
        texts->second[texts->count] = pair[1];
    texts->count++;
    return true;
}

static bool sees_list_of_items(struct scanner scanner, enum text_form form)
{
    if (scan_peek(&scanner) != '[')
        return false;
    scanner.at++;
    return form != TEXTS_ONE_PAIR || scan_peek(&scanner) != '"';
}

static bool has_pairs(const struct texts *texts)
{
    for (int64_t i = 0; texts->second && i < texts->count; i++)
        if (texts->second[i].data)
            return true;
    return false;
}

bool texts_read(struct exchange *exchange, struct scanner scanner, const char *key,
                enum text_form form, struct texts *texts)
{
    if (!scanner.at)
        return exchange_fail(exchange, "the body has no '%s'", key);
    *texts = (struct texts){.is_list = sees_list_of_items(scanner, form)};
    if (!texts->is_list && !add_item(exchange, &scanner, form, texts))
        return error_wrap(&exchange->error, "'%s'", key);
    if (texts->is_list)
        for (scan_array(&scanner, key); scan_item(&scanner);)
            if (!add_item(exchange, &scanner, form, texts))
                return error_wrap(&exchange->error, "item %" PRId64 " of '%s'", texts->count, key);
    if (!has_pairs(texts))
        texts->second = NULL;
    return texts->count > 0 || exchange_fail(exchange, "'%s' is an empty list", key);
}

/* ---- Giving ---------------------------------------------------------------------------------- */

static bool give(struct exchange *exchange, const char *fact, struct span *texts, int64_t count)
{
    return inference_give_fact(&exchange->inference, fact,
                               &(struct tensor){DTYPE_BYTES, {1, {count}}, texts});
}

bool texts_give(struct exchange *exchange, const struct texts *texts)
{
    return give(exchange, FACT_TEXTS, texts->first, texts->count) &&
           (!texts->second || give(exchange, FACT_SECOND_TEXTS, texts->second, texts->count));
}

bool texts_rank(struct exchange *exchange, struct span query, const struct texts *texts)
{
    if (!query.data)
        return exchange_fail(exchange, "the body has no 'query'");
    struct span *kept = exchange_new(exchange, struct span, 1);
    if (!kept)
        return false;
    *kept = query;
    inference_want_fact(&exchange->inference, FACT_RANKING);
    inference_want_fact(&exchange->inference, FACT_RELEVANCE);
    return give(exchange, FACT_TEXTS, kept, 1) &&
           give(exchange, FACT_SECOND_TEXTS, texts->first, texts->count);
}

int64_t texts_token_count(const struct exchange *exchange)
{
    const struct tensor *counts = inference_fact(&exchange->inference, FACT_TOKEN_COUNTS);
    int64_t total = 0;
    for (int64_t i = 0; i < tensor_count(counts); i++)
        total += tensor_get_int(counts, i);
    return total;
}
