/*
 * A machine with two H100s, for a build of the whole CUDA module that runs on the host.
 *
 * The real cuDNN and cuBLASLt take and check every descriptor, and the real cuDNN chooses and plans
 * its engines. Only what needs a card is replaced: plain loops compute what the libraries were
 * told, by their documented rules. TF32 is rounded as on a card.
 *
 * CUDA's runtime is replaced as a whole. Work is done as late as the rules allow, and device memory
 * faults at any other time. A call that CUDA forbids, or that would race on a card, aborts.
 *
 * For a server, INFERD_FAKE_GPU sets some of the fields below: machine.c lists the words.
 */
#ifndef INFERD_TESTS_MACHINE_H
#define INFERD_TESTS_MACHINE_H

#include "engine/base/tensor.h"

#include <cuda_runtime_api.h>

/* A test may change it while no other thread uses the module. */
extern struct machine {
    int driver_version, device_count, capability;
    size_t cudnn_version, cudnn_runtime_version;
    const char *missing_library;
    size_t memory_bytes; /* of each device */

    cudaError_t start_status, launch_status;
    cudaError_t lost;          /* the sticky error, once there is one */
    bool refuses_epilogues;    /* cuBLASLt offers algorithms for them, and then declines */
    _Atomic bool hangs;        /* no work ends */
    size_t hanging_byte_count; /* a copy of just so many sets that */
    bool refuses_graphs;       /* every capture is invalidated */
    bool loses_nans;           /* in every activation of a library; otherwise only in some */
    int64_t attention_ns;      /* what cuDNN's takes */
    int64_t product_row_ns;    /* what each row adds to the time of a product */

    /* A library's work of this kind is wrong from so many rows on; 0 is never. */
    struct faults {
        int64_t convolution, product, attention;
        bool spares_slow; /* ...but not by the algorithms that take longer than the median */
    } faults;
    bool skips_convolving; /* so that large ones can be planned without their memory */

    /* So far. Each algorithm takes its own made-up time on the device's clock. */
    _Atomic int64_t heuristics, recordings, live_plans, attentions, used_bytes[2];
    _Atomic int64_t last_algorithm_ns, least_algorithm_ns;
} machine;

/* ---- For the stand-ins ----------------------------------------------------------------------- */

/* The linker sends the module's calls of `name` to STAND_IN(name). module.mk looks for REPLACES. */
#define REPLACES(name) extern __typeof__(name) STAND_IN(name), REAL(name)
#define STAND_IN(name) __wrap_##name
#define REAL(name) __real_##name

#define require(condition, rule) ((condition) ? (void)0 : rule_broken(rule))
_Noreturn void rule_broken(const char *rule);
#define ASK(call) require((call) == 0, "the library answers " #call)

int current_device(void);
void require_on_device(const void *address, size_t size_bytes); /* the thread's own */
void memory_expose(bool is_exposed);

/* What cudaFree and the end of a handle do. */
void synchronize_device(void);

/* The status of a runtime call, kept for cudaGetLastError. */
cudaError_t status_of(cudaError_t status);

/* The same for a call that the thread may not make while it records. */
cudaError_t status_of_unsafe_call(void);

/* Called by work as it runs. */
void spend_ns(int64_t taken_ns);
void spend_on_algorithm(uint64_t identity);
bool is_faulty(int64_t from_rows, int64_t rows, uint64_t identity);
double relu_of_algorithm(double value, uint64_t identity);

/* FP32, FP16 or BF16. */
double element_get(const void *data, enum dtype dtype, int64_t index, bool as_tf32);
void element_set(void *data, enum dtype dtype, int64_t index, double value);

struct cudnnContext {
    cudaStream_t stream;
    int device;
};

#endif
