/* Unigram: the pieces whose scores have the highest sum, by Viterbi's algorithm. */
#include "server/processing/text/tokenizer/words.h"

/* A place between two letters, and the best way there. */
struct stop {
    double score;
    int32_t id;     /* of the last piece on that way */
    int32_t length; /* of that piece; 0 until there is a way */
    int32_t next;   /* the stop after it on the best way of all */
    bool is_firm;   /* no piece spans it */
};

/* Of two ways with one score, the first stays. */
static void propose(struct stop *from, int64_t length, int32_t id, double score)
{
    struct stop *to = from + length;
    if (!to->length || score + from->score > to->score)
        *to = (struct stop){score + from->score, id, (int32_t)length};
}

static bool find_ways(const struct encoder *encoder, struct letters word, struct stop *stops)
{
    const struct vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    int64_t reach = 0;
    for (int64_t start = 0; start < word.count; start++) {
        if (team_is_cancelled(encoder->team))
            return false;
        stops[start].is_firm = reach <= start;
        int32_t node = TRIE_ROOT;
        for (int64_t end = start + 1; end <= word.count && node != ABSENT; end++) {
            node = trie_step(&vocabulary->ids, node, word.at[end - 1].code);
            int32_t id = trie_value(&vocabulary->ids, node);
            if (id != ABSENT) {
                propose(&stops[start], end - start, id, vocabulary->scores[id]);
                reach = max_i64(reach, end);
            } else if (end == start + 1) {
                propose(&stops[start], 1, vocabulary->unknown_id, vocabulary->unknown_score);
            }
        }
    }
    return true;
}

static void emit_unknown(struct encoder *encoder, struct letters run, bool is_firm)
{
    const struct vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    int32_t id = vocabulary_find(vocabulary, run);
    if (id != ABSENT || !vocabulary->byte_ids) {
        encoder_emit(encoder, id == ABSENT ? vocabulary->unknown_id : id, run, is_firm);
        return;
    }
    for (int64_t i = 0; i < run.count; i++) {
        uint8_t bytes[4];
        for (int k = 0, count = u8_uctomb(bytes, run.at[i].code, sizeof bytes); k < count; k++)
            encoder_emit(encoder, vocabulary->byte_ids[bytes[k]], run, false);
    }
}

void encode_unigram(struct encoder *encoder, struct letters word, struct text scratch[2])
{
    int32_t unknown_id = encoder->tokenizer->vocabulary.unknown_id;
    size_t size_bytes = (word.count + 1) * sizeof(struct stop);
    struct stop *stops = (struct stop *)text_reserve(&scratch[0], size_bytes);
    if (!stops || !find_ways(encoder, word, memset(stops, 0, size_bytes)))
        return;
    for (int64_t end = word.count; end > 0; end -= stops[end].length)
        stops[end - stops[end].length].next = (int32_t)end;
    for (int64_t start = 0, end; start < word.count; start = end) {
        int32_t id = stops[end = stops[start].next].id;
        while (id == unknown_id && end < word.count && stops[stops[end].next].id == unknown_id)
            end = stops[end].next;
        if (id == unknown_id)
            emit_unknown(encoder, letters_part(word, start, end), stops[start].is_firm);
        else
            encoder_emit(encoder, id, letters_part(word, start, end), stops[start].is_firm);
    }
}
