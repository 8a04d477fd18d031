#ifndef INFERD_BASE_BASE64_H
#define INFERD_BASE_BASE64_H

#include "engine/base/arena.h"
#include "engine/base/span.h"
#include "engine/base/text.h"

/*
 * Decodes into the arena. It takes both alphabets, white space anywhere, padding or none, and the
 * "data:image/png;base64," that a browser puts in front.
 */
bool base64_decode(struct span text, struct arena *arena, struct span *bytes, struct error *error);

/* Appends it in the standard alphabet, with padding. */
void base64_encode(struct span bytes, struct text *text);

/* Whether the text begins as a PNG, a JPEG or a WebP does in base64, or as a data URL. */
bool base64_starts_image(struct span text);

#endif
