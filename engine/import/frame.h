/* Graphs that are being built, one inside another. A subgraph takes what it uses as inputs. */
#ifndef INFERD_IMPORT_FRAME_H
#define INFERD_IMPORT_FRAME_H

#include "engine/base/map.h"
#include "engine/ops/builder.h"

struct frame {
    struct builder builder;
    struct frame *parent;
    struct capture {
        struct value *outer, *inner;
    } * captures; /* the parent's values that it uses */
    int capture_count;
    struct map inner_by_id; /* of the outer value, in decimal */
};

struct frame frame_nested(struct frame *parent);

/* A value of `owner`, which is `frame` or around it, as `frame` sees it. */
struct value *frame_capture(struct frame *frame, const struct frame *owner, struct value *value);

/* Lists what the frame takes from its parent, in the order of its inputs. Returns how many. */
int frame_list_captures(const struct frame *frame, struct value **values);

/* Makes the type of what a loop carries true of `next` too. Returns whether that changed it. */
bool carried_generalize(struct value *type, const struct value *next);

struct attr frame_as_attr(const char *name, const struct frame *frame);

#endif
