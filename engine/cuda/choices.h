/* Which algorithms won on one device, and which must not be used. Any thread may call these. */
#ifndef INFERD_CUDA_CHOICES_H
#define INFERD_CUDA_CHOICES_H

#include "engine/base/error.h"

#include <pthread.h>
#include <stdint.h>

enum { MAX_CHOICES = 8192, MAX_BANS = 64 };

enum library { LIBRARY_NONE, LIBRARY_CUDNN, LIBRARY_CUBLAS };

/* A library's algorithm and its settings, in a form that holds for any handle and size. */
struct algorithm {
    int32_t library, number;
    int32_t words[32];
};

/* The library checks it again for each job, so two jobs with one hash do no harm. */
struct choice {
    uint64_t job_hash;
    int64_t size;
    int form;
    struct algorithm algorithm;
};

struct choice_ring {
    struct choice items[MAX_CHOICES]; /* the oldest makes way */
    int64_t added;
};

struct choices {
    pthread_mutex_t lock;
    struct choice_ring chosen, dropped;

    /* For every job, and with any settings. These are set before the device is used. */
    struct algorithm bans[MAX_BANS];
    int ban_count;
};

/* Of "cudnn:5,cublas:66". */
bool choices_ban(struct choices *choices, const char *list, struct error *error);
const char *library_name(enum library library); /* as in that list */

void choices_add(struct choices *choices, const struct choice *choice);

/* That of the nearest size, if there is one within a factor of 2. Otherwise all zeros. */
struct choice choices_recall(struct choices *choices, uint64_t job_hash, int64_t size);

/* What is dropped at one size is allowed at none. */
void choices_drop(struct choices *choices, const struct choice *choice);
bool choices_allow(struct choices *choices, const struct choice *choice);

#endif
