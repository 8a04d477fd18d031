/* Replays the warm-up file of a SavedModel: a TFRecord file of PredictionLogs. */
#ifndef INFERD_COMMANDS_VET_REPLAY_H
#define INFERD_COMMANDS_VET_REPLAY_H

#include "server/protocol/exchange.h"

/* As in TensorFlow Serving, a record that fails stops the load. */
bool replay_run(struct front *front, struct servable *servable, const char *path,
                struct error *error);

struct logged_request {
    const char *path; /* of its gRPC method */
    struct span message;
};

/* Takes the first record off what is left of a file. */
bool replay_take(struct span *rest, struct logged_request *request, struct error *error);

#endif
