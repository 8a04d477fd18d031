/* How each protocol and transport says an error. */
#ifndef INFERD_COMMON_OUTCOME_H
#define INFERD_COMMON_OUTCOME_H

#include "engine/engine.h"

enum { STATUS_CLIENT_LEFT = 499 }; /* never sent: it is for logs and metrics */

enum grpc_status {
    GRPC_OK,
    GRPC_CANCELLED,
    GRPC_UNKNOWN,
    GRPC_INVALID_ARGUMENT,
    GRPC_DEADLINE_EXCEEDED,
    GRPC_NOT_FOUND,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED,
    GRPC_FAILED_PRECONDITION,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL,
    GRPC_UNAVAILABLE,
    GRPC_UNAUTHENTICATED = 16,
};

extern const struct error_outcome {
    int http_status;
    enum grpc_status grpc_status;
    const char *grpc_code;
} OUTCOMES[ERROR_CODE_COUNT];

#endif
