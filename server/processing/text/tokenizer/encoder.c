/* Takes a text through a tokenizer's stages, or only as much of a long one as is wanted. */
#include "server/processing/text/tokenizer/words.h"

/* The encoder's buffers. Each rule of the pre-tokenizer has one after these. */
enum { DECODED, NORMALIZED, SCRATCH = NORMALIZED + 2, FIRST_OF_RULES = SCRATCH + 2 };
_Static_assert(FIRST_OF_RULES + MAX_RULES == COUNT_OF((struct encoder){0}.buffers), "one for each");

struct encoder encoder_start(const struct tokenizer *tokenizer, const struct team *team,
                             struct account *account)
{
    struct encoder encoder = {tokenizer, team};
    for (int i = 0; i < COUNT_OF(encoder.buffers); i++)
        encoder.buffers[i].account = account;
    return encoder;
}

void encoder_free(struct encoder *encoder)
{
    for (int i = 0; i < COUNT_OF(encoder->buffers); i++)
        text_free(&encoder->buffers[i]);
}

static struct text *emptied(struct encoder *encoder, int buffer)
{
    encoder->buffers[buffer].length = 0;
    return &encoder->buffers[buffer];
}

static bool is_sound(const struct encoder *encoder, const struct text *result, struct error *error)
{
    bool has_failed = result->failed;
    for (int i = 0; i < COUNT_OF(encoder->buffers); i++)
        has_failed |= encoder->buffers[i].failed;
    return has_failed ? error_no_memory(error) : team_goes_on(encoder->team, error);
}

/* ---- From the last stage back to the first --------------------------------------------------- */

static bool is_trimmed(uint32_t character)
{
    return character == byte_spelling(' ') || is_space(character);
}

void encoder_emit(struct encoder *encoder, int32_t id, struct letters letters, bool is_firm)
{
    struct text *tokens = encoder->tokens;
    bool starts_word = !tokens->length ||
                       ((struct token *)(tokens->data + tokens->length))[-1].word != encoder->word;
    struct token token = {id, encoder->word, letters.at->start, letters.at[letters.count - 1].end,
                          .is_firm = is_firm || starts_word};
    if (encoder->tokenizer->trims_offsets) {
        token.leading_spaces = (int32_t)letters_run(letters, 0, is_trimmed);
        token.trailing_spaces = (int32_t)letters_last_run(letters, is_trimmed);
    }
    text_append(tokens, &token, sizeof token);
}

static void encode_word(struct encoder *encoder, struct letters word)
{
    static word_encoder *const ENCODERS[] = {[WORDPIECE] = encode_wordpiece,
                                             [BPE] = encode_bpe,
                                             [UNIGRAM] = encode_unigram,
                                             [WORD_LEVEL] = encode_word_level};
    emptied(encoder, SCRATCH + 1);
    ENCODERS[encoder->tokenizer->vocabulary.kind](encoder, word, emptied(encoder, SCRATCH));
    encoder->word++;
}

static struct letters rewrite(struct encoder *encoder, const struct rule *rule, struct letters in,
                              int buffer)
{
    struct text *out = emptied(encoder, buffer);
    if (in.count && !team_is_cancelled(encoder->team))
        rule->rewrite(rule, in, out, emptied(encoder, SCRATCH));
    return letters_in(out);
}

static void pre_tokenize(struct encoder *encoder, int stage, struct letters piece);

static bool are_joined(enum behavior behavior, bool was_match, bool is_match)
{
    switch (behavior) {
    case MERGED_WITH_PREVIOUS: return !was_match && is_match;
    case MERGED_WITH_NEXT: return was_match && !is_match;
    case CONTIGUOUS: return was_match == is_match;
    default: return false;
    }
}

/* Goes through the matches and the stretches between them, and passes on the parts they make. */
static void split(struct encoder *encoder, int stage, struct letters piece)
{
    const struct rule *rule = &encoder->tokenizer->pre_tokenizer.items[stage];
    int64_t part = 0, length = pattern_match(&rule->pattern, piece);
    bool was_match = false;
    for (int64_t at = 0, end; at < piece.count && !team_is_cancelled(encoder->team); at = end) {
        bool is_found = length > 0, is_match = is_found != rule->is_inverted;
        for (end = at + (length ?: 1); end < piece.count; end++)
            if ((length = pattern_match(&rule->pattern, letters_after(piece, end))) || is_found)
                break;
        if (!are_joined(rule->behavior, was_match, is_match)) {
            pre_tokenize(encoder, stage + 1, letters_part(piece, part, at));
            part = is_match && rule->behavior == REMOVED ? end : at;
        }
        was_match = is_match;
    }
    pre_tokenize(encoder, stage + 1, letters_after(piece, part));
}

static void pre_tokenize(struct encoder *encoder, int stage, struct letters piece)
{
    const struct rules *rules = &encoder->tokenizer->pre_tokenizer;
    for (; piece.count && stage < rules->count && rules->items[stage].rewrite; stage++)
        piece = rewrite(encoder, &rules->items[stage], piece, FIRST_OF_RULES + stage);
    if (piece.count && stage < rules->count)
        split(encoder, stage, piece);
    else if (piece.count)
        encode_word(encoder, piece);
}

static bool is_whole_word(struct letters piece, int64_t start, int64_t end)
{
    return (start == 0 || !is_word_part(piece.at[start - 1].code)) &&
           (end == piece.count || !is_word_part(piece.at[end].code));
}

/* Emits the added tokens in a piece, leftmost and then longest, and passes on what lies between. */
static void take_added(struct encoder *encoder, const struct trie *places, struct letters piece,
                       void (*pass_on)(struct encoder *, struct letters))
{
    int64_t done = 0;
    for (int64_t at = 0, length; places->longest && at < piece.count; at += length ?: 1) {
        int32_t place = ABSENT;
        if (!(length = longest_match(places, TRIE_ROOT, letters_after(piece, at), &place)))
            continue;
        const struct added_token *token = &encoder->tokenizer->added[place];
        int64_t start = at, end = at + length;
        if (token->is_single_word && !is_whole_word(piece, start, end))
            continue;
        if (token->strips_left)
            start = max_i64(start, done) -
                    letters_last_run(letters_part(piece, done, max_i64(start, done)), is_space);
        if (token->strips_right)
            end = end <= done ? done : end + letters_run(piece, end, is_space);
        if (start >= end)
            continue;
        if (done < start)
            pass_on(encoder, letters_part(piece, done, start));
        encoder_emit(encoder, token->id, letters_part(piece, start, end), true);
        encoder->word++;
        done = end;
    }
    pass_on(encoder, letters_after(piece, done));
}

static void encode_normalized(struct encoder *encoder, struct letters piece)
{
    pre_tokenize(encoder, 0, piece);
}

static struct letters normalize(struct encoder *encoder, struct letters piece)
{
    const struct rules *rules = &encoder->tokenizer->normalizer;
    for (int i = 0; i < rules->count; i++)
        piece = rewrite(encoder, &rules->items[i], piece, NORMALIZED + i % 2);
    return piece;
}

static void encode_typed(struct encoder *encoder, struct letters piece)
{
    take_added(encoder, &encoder->tokenizer->added_as_normalized, normalize(encoder, piece),
               encode_normalized);
}

/* `part` lies within `text`. */
static struct letters decode(struct encoder *encoder, struct span text, struct span part)
{
    struct text *list = emptied(encoder, DECODED);
    while (part.size && !list->failed) {
        int32_t start = (int32_t)(part.data - text.data);
        uint32_t code = take_character(&part);
        letters_add(list, code, (struct letter){0, start, (int32_t)(part.data - text.data)});
    }
    return letters_in(list);
}

bool encoder_normalize(struct encoder *encoder, struct span string, struct text *result,
                       struct error *error)
{
    struct letters letters = normalize(encoder, decode(encoder, string, string));
    for (int64_t i = 0; i < letters.count; i++)
        put_character(result, letters.at[i].code);
    return is_sound(encoder, result, error);
}

/* ---- One end of a long text ------------------------------------------------------------------ */

/*
 * An end is encoded as if it were all there is. That may get wrong the tokens near the cut: those
 * of a word, or of an added token or a piece, that it went through. They are dropped, and if too
 * few are left, a far longer end is tried. Only a vast word or gap gets as far as the longest.
 */
enum { USUAL_BYTES_PER_TOKEN = 8, GROWTH = 8, MOST_BYTES_PER_TOKEN = 64, LONGEST_BYTES = 1 << 20 };

static int64_t doubtful_count(const struct tokenizer *tokenizer)
{
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    return 8 + tokenizer->added_as_typed.longest + tokenizer->added_as_normalized.longest +
           (vocabulary->kind == UNIGRAM ? vocabulary->ids.longest : 0);
}

/* It ends with a letter or a digit, since an added token may swallow any length of white space. */
static struct span head_of(struct span text, size_t size_bytes)
{
    while (size_bytes > 0) {
        while (is_trailing_byte(text.data[--size_bytes]))
            continue;
        struct span rest = span_after(text, size_bytes);
        uint32_t last = take_character(&rest);
        if (is_of(last, UC_CATEGORY_MASK_L | UC_CATEGORY_MASK_N | UC_CATEGORY_MASK_P |
                            UC_CATEGORY_MASK_S))
            return (struct span){text.data, rest.data - text.data};
    }
    return (struct span){text.data, 0};
}

/* It starts where white space does, since a run of spaces or digits may be cut up from its start.
 */
static struct span tail_of(struct span text, size_t size_bytes)
{
    const char *at = text.data + text.size - size_bytes, *end = text.data + text.size;
    while (at < end && !((*at == ' ' || *at == '\n') && (uint8_t)at[-1] > ' '))
        at++;
    return (struct span){at, end - at};
}

static void drop_doubtful(struct encoding *encoding, int64_t firm_count, bool from_end)
{
    int64_t count = encoding_count(encoding), at = from_end ? -1 : count;
    while (firm_count > 0 && (at += from_end ? 1 : -1) >= 0 && at < count)
        firm_count -= encoding_at(encoding, at)->is_firm;
    int64_t kept = firm_count > 0 ? 0 : from_end ? count - at : at;
    if (from_end && kept)
        memmove(encoding_at(encoding, 0), encoding_at(encoding, at), kept * sizeof(struct token));
    encoding->list.length = kept * sizeof(struct token);
}

static struct span clip(struct span text, size_t size_bytes, bool from_end)
{
    size_t cut = from_end ? text.size - size_bytes : size_bytes;
    while (is_trailing_byte(text.data[cut]))
        cut--;
    return from_end ? span_after(text, cut) : (struct span){text.data, cut};
}

static bool encode_part(struct encoder *encoder, struct encoding *encoding, struct span part,
                        struct error *error)
{
    encoder->tokens = &encoding->list;
    encoder->tokens->length = 0;
    encoder->word = 0;
    take_added(encoder, &encoder->tokenizer->added_as_typed, decode(encoder, encoding->text, part),
               encode_typed);
    return is_sound(encoder, &encoding->list, error);
}

bool encoder_run(struct encoder *encoder, struct encoding *encoding, int64_t wanted, bool from_end,
                 struct error *error)
{
    struct span text = encoding->text;
    int64_t doubtful = doubtful_count(encoder->tokenizer);
    size_t most_bytes =
        min_i64((int64_t)text.size, max_i64(LONGEST_BYTES, wanted * MOST_BYTES_PER_TOKEN));
    encoding->is_whole = encoding->is_clipped = false;
    for (size_t size_bytes = (wanted + doubtful) * USUAL_BYTES_PER_TOKEN;
         size_bytes < most_bytes / 2; size_bytes *= GROWTH) {
        if (!encode_part(encoder, encoding, (from_end ? tail_of : head_of)(text, size_bytes),
                         error))
            return false;
        drop_doubtful(encoding, doubtful, from_end);
        if (encoding_count(encoding) > wanted)
            return true;
    }
    encoding->is_whole = true;
    encoding->is_clipped = most_bytes < text.size;
    return encode_part(encoder, encoding,
                       encoding->is_clipped ? clip(text, most_bytes, from_end) : text, error);
}
