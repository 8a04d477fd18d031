/* The two protocols, from a parsed request to its reply. Nothing here knows of sockets. */
#ifndef INFERD_API_API_H
#define INFERD_API_API_H

#include "engine/engine.h"

struct api_options {
    size_t max_body_bytes;   /* as sent, and once inflated */
    size_t max_tensor_bytes; /* of all the inputs of one request */
    int64_t max_image_pixels;
    int request_timeout_s; /* from the end of the body to the reply; 0 is none */
    bool allow_model_control;
};

/* What requests are served from. Everything is borrowed, and nothing changes while serving. */
struct api {
    struct api_options options;
    struct repository *repository;
    struct scheduler *scheduler;
};

#endif
