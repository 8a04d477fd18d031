/* The routes of Hugging Face's Text Embeddings Inference. */
#ifndef INFERD_PROTOCOL_TEI_H
#define INFERD_PROTOCOL_TEI_H

#include "server/protocol/texts.h"

struct tei_state {
    struct texts texts;
    bool returns_text;
};

static inline struct tei_state *tei_state(struct exchange *exchange)
{
    return (struct tei_state *)exchange->state;
}

handler tei_read_embed, tei_write_embed;
handler tei_read_rerank, tei_write_rerank;
handler tei_read_predict, tei_write_predict;
handler tei_read_tokenize, tei_write_tokenize;
handler tei_write_info;

#endif
