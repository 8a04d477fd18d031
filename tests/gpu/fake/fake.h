/*
 * A GPU module for tests, with two devices. It computes with the operators' reference code, but
 * keeps a real card's rules: the host cannot read its addresses, and work is done only when a
 * stream is waited for. A broken rule aborts.
 *
 * INFERD_FAKE_GPU holds words such as "memory_mb=4 lacks=Erf lacks=Sin":
 *
 *     memory_mb=N   of each device; 1024 by default
 *     lacks=OP      it has no kernel for this operator
 *     wrong=OP      the results of this one are wrong
 *     from_rows=N   ...only if they have so many rows
 *     when_crowded=1  ...only while another stream is at work
 *     wrong=levels, slow=levels   images that come as bytes get other values, or take longer
 *     wrong=joined  an attention is wrong if its Q, K and V are one tensor
 *     slow=OP       by the clock of marks, each element of its result takes a millisecond
 *     illegal=OP    it loses the devices, as a wild address does; this heeds from_rows
 *     unplug=PATH   both devices are lost once this file exists
 *     loses_nans=1  a NaN in a result becomes 0
 *     no_graphs=1   every recording fails
 *     search_ms=N   the first search takes this long
 *     no_timings=1  every search fails
 *     capability=N  90 by default
 *     noise=X       all float results are larger by this share
 *     stale=N       replays do nothing, from the N-th on
 *     fatal=X       both devices are lost when an FP32 input of a kernel starts with this number
 *     delay_us=N    each kernel takes this long
 *     broken=1      the module does not start
 *     log=PATH      gets a line for each upload, download, kernel, search, recording and replay
 */
#ifndef INFERD_TESTS_GPU_FAKE_H
#define INFERD_TESTS_GPU_FAKE_H

#include "engine/runtime/gpu_module.h"

#include <stdatomic.h>

enum { DEVICE_COUNT = 2 };

struct device {
    struct backend backend; /* first, so that either leads to the other */
    struct gpu gpu;
    _Atomic int64_t used_bytes, busy_ns;
    struct allocation *allocations;
};

/* ---- settings.c ---- */

double setting(const char *key, double otherwise);
bool setting_names(const char *key, const char *op);
bool setting_file_exists(const char *key);
void log_event(const struct device *device, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void fail_rule(const char *rule);
#define require(condition, rule) ((condition) ? (void)0 : fail_rule(rule))

/* ---- memory.c ---- */

void *device_allocate(const struct backend *backend, size_t size_bytes);
void device_release(const struct backend *backend, void *memory);

/* Where the bytes at a device's address really are. They must lie within one allocation. */
void *device_resolve(struct device *device, const void *address, size_t size_bytes);

/* ---- stream.c ---- */

extern const struct stream_functions fake_streams;
extern atomic_bool is_lost;

/* A kernel's `run`. */
bool stream_launch(const struct call *call);

#endif
