/* Reads a vocabulary: the `model` of tokenizer.json, or the files that came before that. */
#include "server/common/json/number.h"
#include "server/common/json/scanner.h"
#include "server/common/utf8.h"
#include "server/processing/text/tokenizer/loader.h"

#include <math.h>
#include <stdio.h>

enum { USUAL_LONGEST_WORD = 100, UNKNOWN_PENALTY = 10, BULK_DEPTH = 2 };

static struct span kept(struct loader *loader, struct span string)
{
    return (struct span){arena_copy(loader->arena, string.data, string.size), string.size};
}

void spell_token(struct loader *loader, int32_t id, struct span spelling)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    while (tokenizer->id_count <= id) {
        tokenizer->spellings = arena_grow(&loader->scratch, tokenizer->spellings,
                                          tokenizer->id_count, sizeof *tokenizer->spellings);
        tokenizer->spellings[tokenizer->id_count++] = span_of("");
    }
    tokenizer->spellings[id] = kept(loader, spelling);
}

static bool add_piece(struct loader *loader, struct span piece, int64_t id)
{
    if (id > MAX_TOKEN_ID)
        return error_fail(loader->error, ERROR_LIMIT, "an id is over %d", MAX_TOKEN_ID);
    if (!utf8_is_valid(piece))
        return error_fail(loader->error, ERROR_INVALID,
                          "token %d is not UTF-8; save the file as UTF-8", (int)id);
    spell_token(loader, (int32_t)id, piece);
    if (piece.size)
        trie_put(&loader->tokenizer->vocabulary.ids, &loader->scratch, piece, (int32_t)id);
    return true;
}

static bool read_pieces_with_ids(struct loader *loader, struct scanner *scanner)
{
    struct span piece;
    int64_t id;
    for (scan_object(scanner, "the vocabulary"); scan_member(scanner, &piece);)
        if (scan_count(scanner, "an id", &id))
            add_piece(loader, piece, id);
    return scan_ok(scanner);
}

/* Moves to the next item of a list of two. */
static bool next_of_two(struct scanner *scanner, bool is_expected, const char *what)
{
    return scan_item(scanner) == is_expected ||
           (scan_ok(scanner) &&
            error_fail(scanner->error, ERROR_INVALID, "%s must be a list of two", what));
}

static bool read_pieces_with_scores(struct loader *loader, struct scanner *scanner)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    double *scores = NULL, lowest = INFINITY;
    int32_t count = 0;
    for (scan_array(scanner, "the vocabulary"); scan_item(scanner); count++) {
        struct span piece;
        scores = arena_grow(&loader->scratch, scores, count, sizeof *scores);
        if (!scan_array(scanner, "an entry") || !next_of_two(scanner, true, "an entry") ||
            !scan_string(scanner, "a piece", &piece) || !next_of_two(scanner, true, "an entry"))
            return false;
        scan_peek(scanner);
        if (number_read(&scanner->at, scanner->end, DTYPE_F64, &scores[count]) != NUMBER_OK)
            return scan_mismatch(scanner, "a score", "a number");
        lowest = fmin(lowest, scores[count]);
        if (!next_of_two(scanner, false, "an entry") || !add_piece(loader, piece, count))
            return false;
    }
    vocabulary->scores = arena_copy(loader->arena, scores, count * sizeof *scores);
    vocabulary->unknown_score = lowest - UNKNOWN_PENALTY;
    return scan_ok(scanner);
}

/* ---- Merges ---------------------------------------------------------------------------------- */

struct merges {
    int32_t *ids, count;
};

static bool add_merge(struct loader *loader, struct merges *merges, struct span left,
                      struct span right)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    const struct trie *ids = &vocabulary->ids;
    int32_t node = trie_walk(ids, TRIE_ROOT, left), right_id = trie_get(ids, right);
    struct span rest =
        span_after(right, min_i64((int64_t)vocabulary->continuation.size, (int64_t)right.size));
    int32_t left_id = trie_value(ids, node), id = trie_value(ids, trie_walk(ids, node, rest));
    if (left_id == ABSENT || right_id == ABSENT || id == ABSENT)
        return error_fail(loader->error, ERROR_INVALID,
                          "the merge of '%.*s' and '%.*s' needs a token that the vocabulary lacks",
                          SPAN_QUOTE(left), SPAN_QUOTE(right));
    pair_map_put(&vocabulary->ranks, &loader->scratch, left_id, right_id, merges->count);
    merges->ids = arena_grow(&loader->scratch, merges->ids, merges->count, sizeof *merges->ids);
    merges->ids[merges->count++] = id;
    return true;
}

static bool add_merge_line(struct loader *loader, struct merges *merges, struct span line)
{
    if (span_starts(line, "#version"))
        return true;
    const char *space = memchr(line.data, ' ', line.size);
    if (!space)
        return error_fail(loader->error, ERROR_INVALID, "the merge '%.*s' is not two tokens",
                          SPAN_QUOTE(line));
    size_t size = space - line.data;
    return add_merge(loader, merges, (struct span){line.data, size}, span_after(line, size + 1));
}

static void keep_merges(struct loader *loader, const struct merges *merges)
{
    loader->tokenizer->vocabulary.merged_ids =
        arena_copy(loader->arena, merges->ids, merges->count * sizeof *merges->ids);
}

static bool read_merges(struct loader *loader, struct scanner *scanner)
{
    struct merges merges = {0};
    for (scan_array(scanner, "the merges"); scan_item(scanner);) {
        struct span left, right;
        bool ok =
            scan_peek(scanner) == '"'
                ? scan_string(scanner, "a merge", &left) && add_merge_line(loader, &merges, left)
                : scan_array(scanner, "a merge") && next_of_two(scanner, true, "a merge") &&
                      scan_string(scanner, "a token", &left) &&
                      next_of_two(scanner, true, "a merge") &&
                      scan_string(scanner, "a token", &right) &&
                      next_of_two(scanner, false, "a merge") &&
                      add_merge(loader, &merges, left, right);
        if (!ok)
            return false;
    }
    keep_merges(loader, &merges);
    return scan_ok(scanner);
}

/* ---- tokenizer.json -------------------------------------------------------------------------- */

/* A scanner at a value that the document has left in its source. */
static struct scanner scan_bulk(struct loader *loader, struct config_value value)
{
    const struct text *source = &value.config->files->source;
    struct scanner scanner = scan_start((struct span){source->data, source->length}, BULK_DEPTH,
                                        &loader->scratch, loader->error);
    scanner.at += json_integer_value(value.json);
    return scanner;
}

static bool read_bulk(struct loader *loader, struct config_value value,
                      bool (*read)(struct loader *, struct scanner *))
{
    if (!value.json)
        return config_fail(value, loader->error, "it is missing");
    struct scanner scanner = scan_bulk(loader, value);
    if (read(loader, &scanner))
        return true;
    config_blame(value, loader->error);
    return false;
}

static bool read_mark(struct loader *loader, struct config_value value, const char *usual,
                      struct span *mark)
{
    *mark = span_of(usual);
    if (value.json && !loader_string(loader, value, mark))
        return false;
    *mark = kept(loader, *mark);
    return true;
}

static bool find_unknown(struct loader *loader, struct span token)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    return (vocabulary->unknown_id = trie_get(&vocabulary->ids, token)) != ABSENT ||
           error_fail(loader->error, ERROR_INVALID, "the vocabulary lacks its unknown token '%.*s'",
                      SPAN_QUOTE(token));
}

static bool read_unknown(struct loader *loader, struct config_value value)
{
    struct span token;
    if (!loader_string(loader, value, &token))
        return false;
    if (find_unknown(loader, token))
        return true;
    config_blame(value, loader->error);
    return false;
}

static bool read_byte_fallback(struct loader *loader, struct config_value value)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    bool is_set = false;
    if (!config_bool(value, &is_set, loader->error))
        return false;
    int32_t *ids = is_set ? arena_new(loader->arena, int32_t, 256) : NULL;
    for (int byte = 0; ids && byte < 256; byte++) {
        char name[sizeof "<0x00>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        /* Some vocabularies have no token for a byte that is a character of theirs. */
        ids[byte] = trie_get(&vocabulary->ids, span_of(name));
        if (ids[byte] == ABSENT && byte < 0x80)
            ids[byte] = trie_get(&vocabulary->ids, (struct span){&(char){(char)byte}, 1});
        if (ids[byte] == ABSENT)
            return config_fail(value, loader->error, "the vocabulary lacks %s", name);
    }
    vocabulary->byte_ids = ids;
    return true;
}

static bool read_word_level(struct loader *loader, struct config_value model)
{
    return read_bulk(loader, config_get(model, "vocab"), read_pieces_with_ids) &&
           read_unknown(loader, config_get(model, "unk_token"));
}

static bool read_wordpiece(struct loader *loader, struct config_value model)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    vocabulary->longest_word = USUAL_LONGEST_WORD;
    return read_word_level(loader, model) &&
           read_mark(loader, config_get(model, "continuing_subword_prefix"), "##",
                     &vocabulary->continuation) &&
           config_int(config_get(model, "max_input_chars_per_word"), 0, INT32_MAX,
                      &vocabulary->longest_word, loader->error);
}

static bool read_bpe(struct loader *loader, struct config_value model)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    struct error *error = loader->error;
    struct config_value unknown = config_get(model, "unk_token");
    if (json_number_value(config_get(model, "dropout").json) != 0)
        return config_fail(config_get(model, "dropout"), error,
                           "dropout, which makes tokens random, is not built; set it to null");
    return read_mark(loader, config_get(model, "continuing_subword_prefix"), "",
                     &vocabulary->continuation) &&
           read_mark(loader, config_get(model, "end_of_word_suffix"), "", &vocabulary->word_end) &&
           config_bool(config_get(model, "fuse_unk"), &vocabulary->fuses_unknowns, error) &&
           config_bool(config_get(model, "ignore_merges"), &vocabulary->takes_whole_words, error) &&
           read_bulk(loader, config_get(model, "vocab"), read_pieces_with_ids) &&
           read_bulk(loader, config_get(model, "merges"), read_merges) &&
           (!json_string_length(unknown.json) || read_unknown(loader, unknown)) &&
           read_byte_fallback(loader, config_get(model, "byte_fallback"));
}

static bool read_unigram(struct loader *loader, struct config_value model)
{
    struct config_value unknown = config_get(model, "unk_id");
    return read_bulk(loader, config_get(model, "vocab"), read_pieces_with_scores) &&
           (unknown.json || config_fail(unknown, loader->error, "it is missing")) &&
           config_int(unknown, 0, loader->tokenizer->id_count - 1,
                      &loader->tokenizer->vocabulary.unknown_id, loader->error) &&
           read_byte_fallback(loader, config_get(model, "byte_fallback"));
}

static const struct {
    const char *type;
    bool (*read)(struct loader *loader, struct config_value model);
} KINDS[] = {[WORDPIECE] = {"WordPiece", read_wordpiece},
             [BPE] = {"BPE", read_bpe},
             [UNIGRAM] = {"Unigram", read_unigram},
             [WORD_LEVEL] = {"WordLevel", read_word_level}};

/* Old files do not say. */
static const char *implied_type(struct loader *loader, struct config_value model)
{
    struct scanner pieces = scan_bulk(loader, config_get(model, "vocab"));
    return KINDS[scan_peek(&pieces) == '['          ? UNIGRAM
                 : config_get(model, "merges").json ? BPE
                                                    : WORDPIECE]
        .type;
}

bool read_json_vocabulary(struct loader *loader)
{
    struct config_value model = loader_get(loader, TOKENIZER_JSON, "model");
    const char *type = implied_type(loader, model);
    if (!config_object(model, NULL, loader->error) ||
        !config_string(config_get(model, "type"), &type, loader->error))
        return false;
    for (int kind = 0; kind < COUNT_OF(KINDS); kind++) {
        if (strcmp(type, KINDS[kind].type) == 0) {
            loader->tokenizer->vocabulary.kind = kind;
            return KINDS[kind].read(loader, model);
        }
    }
    return loader_refuse(loader, config_get(model, "type"),
                         "WordPiece, BPE, Unigram and WordLevel");
}

/* ---- The older files ------------------------------------------------------------------------- */

static bool read_whole(struct loader *loader, const char *path, struct span *content)
{
    text_free(&loader->buffer);
    bool ok = utf8_read_file(&loader->buffer, path, MAX_TOKENIZER_BYTES, loader->error);
    *content = (struct span){text_string(&loader->buffer), loader->buffer.length};
    return ok;
}

/* Without the white space at its end. */
static struct span take_line(struct span *rest)
{
    struct span line = {rest->data, strcspn(rest->data, "\n")};
    *rest = span_after(*rest, line.size + (line.size < rest->size));
    while (line.size && isspace((unsigned char)line.data[line.size - 1]))
        line.size--;
    return line;
}

bool read_vocab_txt(struct loader *loader, struct span unknown_token)
{
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    *vocabulary = (struct vocabulary){WORDPIECE, .continuation = span_of("##"),
                                      .longest_word = USUAL_LONGEST_WORD};
    const char *path = loader_path(loader, "vocab.txt");
    struct span rest;
    if (!read_whole(loader, path, &rest))
        return false;
    if (strchr(rest.data, '\r') && !strchr(rest.data, '\n'))
        return error_fail(loader->error, ERROR_INVALID,
                          "%s: its lines end with CR alone; save it with LF or CRLF", path);
    for (int64_t id = 0; rest.size; id++)
        if (!add_piece(loader, take_line(&rest), id))
            return error_wrap(loader->error, "%s:%d", path, (int)id + 1);
    return find_unknown(loader, unknown_token) || error_wrap(loader->error, "%s", path);
}

bool read_vocab_json_and_merges(struct loader *loader)
{
    loader->tokenizer->vocabulary.kind = BPE;
    const char *path = loader_path(loader, "vocab.json");
    struct span rest;
    if (!read_whole(loader, path, &rest))
        return false;
    struct scanner scanner = scan_start(rest, BULK_DEPTH, &loader->scratch, loader->error);
    if (!read_pieces_with_ids(loader, &scanner) || !scan_finish(&scanner))
        return error_wrap(loader->error, "%s", path);
    struct merges merges = {0};
    if (!read_whole(loader, path = loader_path(loader, "merges.txt"), &rest))
        return false;
    for (int number = 1; rest.size; number++) {
        struct span line = take_line(&rest);
        if (line.size && !add_merge_line(loader, &merges, line))
            return error_wrap(loader->error, "%s:%d", path, number);
    }
    keep_merges(loader, &merges);
    return true;
}
