/* Image files in a request: finding them in a body, and turning them into tensors. */
#ifndef INFERD_PROTOCOL_UPLOADS_H
#define INFERD_PROTOCOL_UPLOADS_H

#include "server/protocol/protocol.h"

/* Whether the body is an image, or a form of them, rather than JSON. */
bool body_holds_images(const struct call *call);

/* Gives the files of such a body to their inputs. */
bool images_read_body(struct call *call);

/* Whether some input holds files. Decoding them is slow, and belongs on a worker. */
bool images_are_pending(const struct call *call);
bool images_decode(struct call *call, const struct team *team);

int64_t input_image_count(const struct input *input);

#endif
