#include "tests/gpu/fake/fake.h"

static struct device devices[DEVICE_COUNT];

static bool accepts(const struct node *node)
{
    return !setting_names("lacks", node->op->name) &&
           (node_is(node, "Chain") || !node_has_subgraph(node)) &&
           !(node->op->flags & OP_READS_SHAPE);
}

static void plan(const struct call *call, struct kernel_plan *kernel_plan)
{
    (void)call;
    kernel_plan->device_scratch_bytes = 1;
}

static const struct kernel kernel = {"fake", accepts, NULL, plan, stream_launch};

static const struct kernel *select_kernel(const struct backend *backend, const struct node *node)
{
    (void)backend;
    return accepts(node) ? &kernel : NULL;
}

static bool start(struct gpu_survey *survey, struct error *error)
{
    *survey = (struct gpu_survey){DEVICE_COUNT, "fake driver 1.0"};
    return !setting("broken", 0) ||
           error_fail(error, ERROR_UNSUPPORTED, "the fake driver is 1.0, and 2.0 is needed");
}

static const struct gpu *open_gpu(int index, struct error *error)
{
    (void)error;
    struct device *device = &devices[index];
    device->backend =
        (struct backend){"fake", select_kernel, device_allocate, device_release, &fake_streams};
    device->gpu = (struct gpu){index, "Fake GPU", (size_t)(setting("memory_mb", 1024) * (1 << 20)),
                               &device->backend, (int)setting("capability", 90)};
    return &device->gpu;
}

static struct gpu_usage usage(const struct gpu *gpu)
{
    const struct device *device = &devices[gpu->index];
    return (struct gpu_usage){(double)device->busy_ns / 1e9, 0.5, device->used_bytes};
}

const struct gpu_module inferd_gpu_module = {INFERD_VERSION, start, open_gpu, usage};
