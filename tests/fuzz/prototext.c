/* The input is read as a config.pbtxt, which is fitted to a model, and as TensorFlow Serving's
 * files. */
#include "server/repository/config/model_config.h"
#include "server/repository/peers/tfserving.h"
#include "server/repository/scan/sources.h"
#include "server/repository/servable/triton_ports.h"
#include "tests/fuzz/fuzz.h"

static const struct port INPUTS[] = {
    {"x", DTYPE_F32, {2, {-1, 6}}},
    {"s", DTYPE_BYTES, {0}, .is_optional = true},
};
static const struct port OUTPUTS[] = {
    {"y", DTYPE_F32, {RANK_UNKNOWN}},
    {"z", DTYPE_I64, {3, {-1, -1, 2}}},
};

/* A reshape keeps the number of elements, whatever the free axes are. */
static void try_reshape(const struct reshape *reshape)
{
    struct tensor tensor = {DTYPE_F32, reshape->from};
    for (int axis = 0; axis < tensor.shape.rank; axis++)
        tensor.shape.dims[axis] = tensor.shape.dims[axis] < 0 ? axis + 2 : tensor.shape.dims[axis];
    if (!shape_is_valid(&tensor.shape))
        return;
    int64_t count = tensor_count(&tensor);
    REQUIRE(reshape_apply(reshape, &tensor, &(struct error){0}));
    REQUIRE(shape_is_valid(&tensor.shape) && tensor_count(&tensor) == count);
}

static bool fit(void *context)
{
    struct triton_ports *ports = context;
    if (!triton_ports_start(ports, (struct pipeline *)&ports->signature->pipeline))
        return false;
    for (int i = 0; i < COUNT_OF(INPUTS) + COUNT_OF(OUTPUTS); i++)
        if (ports->ports[i].reshape)
            try_reshape(ports->ports[i].reshape);
    return triton_warm_up(ports, NULL, 0);
}

static void read_as_tritons(const char *path, enum peer_kind kind)
{
    static const struct model_info info = {
        .input_count = 2, .output_count = 2, .inputs = INPUTS, .outputs = OUTPUTS};
    struct model_config config = {0};
    struct error error = {0};
    struct config_paths paths = {.triton = path, .peer = &(struct peer_settings){kind}};
    struct signature signature = {.batching = &(struct batching){&info, ROWS_MERGED, 4}};
    bool ok = model_config_read(&config, paths, NULL, 2, &error);
    struct triton_ports ports = {&config.triton, &(struct manifest){.model_folder = "/dev/null"},
                                 &signature,     ok ? triton_copy(&config.triton) : NULL,
                                 &config.arena,  &config.warnings,
                                 &error};
    ok = ok && arena_guard(&config.arena, fit, &ports, &error);
    REQUIRE(ok || strstr(error.message, path) || error.code == ERROR_BUSY);
    json_decref(ports.shown);
    model_config_free(&config);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    budget_set_limits((struct budget_limit){64 << 20, "budget"},
                      (struct budget_limit){64 << 20, "requests"});
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    struct memory_file file = memory_file_of(bytes, size_bytes);
    const char *path = file.path;
    read_as_tritons(path, PEER_NONE);
    read_as_tritons(path, PEER_TRITON);

    struct text warnings = {0};
    struct error error = {0};
    struct sources *sources = sources_of_file(path, &warnings, &error);
    REQUIRE(sources || strstr(error.message, path));
    sources_free(sources);
    json_t *block = NULL;
    REQUIRE(batching_file_read(path, &block, &warnings, &error) || strstr(error.message, path));
    json_decref(block);
    text_free(&warnings);
    close(file.fd);
    return 0;
}
