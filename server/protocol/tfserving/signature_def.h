/* What metadata says of a signature, for REST and gRPC alike. */
#ifndef INFERD_PROTOCOL_TFSERVING_SIGNATURE_DEF_H
#define INFERD_PROTOCOL_TFSERVING_SIGNATURE_DEF_H

#include "server/protocol/outputs.h"

/* A SavedModel's are as its file declares them, and any other model's as they were loaded. */
struct signature_def {
    const char *method_name;
    struct tensor_infos {
        struct port_list ports;   /* whose names are the keys */
        const char *const *names; /* of the tensors in the graph, one for each */
    } inputs, outputs;
};

/* It lasts as long as the exchange. False if there is no room. */
bool signature_def_of(struct exchange *exchange, const struct signature *signature,
                      struct signature_def *def);

#endif
