/* Bodies that are an image, or a form of them, rather than JSON, in any REST protocol. */
#ifndef INFERD_PROTOCOL_UPLOADS_H
#define INFERD_PROTOCOL_UPLOADS_H

#include "server/protocol/inputs.h"

bool uploads_are_in_body(const struct exchange *exchange);

/* Gives the files of such a body to their inputs. */
bool uploads_read(const struct inputs *inputs);

/* The same, where a file that names no input is for `usual`. */
bool uploads_read_into(const struct inputs *inputs, struct input *usual);

/* Adds to the error of a file that could not be decoded, if how it was sent explains it. */
void uploads_advise(struct exchange *exchange);

#endif
