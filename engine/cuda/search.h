/* Times a job's algorithms, and checks the fastest against a known answer. */
#ifndef INFERD_CUDA_SEARCH_H
#define INFERD_CUDA_SEARCH_H

#include "engine/cuda/job.h"

/* Tells the device what passed and what did not. Leaves the choice as it is if nothing passed. */
void search_algorithms(struct job *job, uint64_t hash, struct choice *choice);

#endif
