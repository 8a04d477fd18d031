#include "engine/base/protobuf.h"

enum {
    MAX_STACK_BYTES = 256 * 1024,
    /* A real message takes far less: its worst parts, lists of numbers, grow about 15 times. */
    MAX_GROWTH = 40,
    SPARE_BYTES = 1024 * 1024,
};

struct allowance {
    struct arena *arena;
    const char *stack_top;
    size_t bytes_left;
    const char *refusal;
    bool is_out_of_memory;
};

static void *allocate(void *context, size_t size_bytes)
{
    struct allowance *allowance = context;
    if (allowance->stack_top - (const char *)__builtin_frame_address(0) > MAX_STACK_BYTES)
        allowance->refusal = "it is nested too deeply";
    else if (size_bytes > allowance->bytes_left)
        allowance->refusal = "it unpacks to far more than its own size";
    if (allowance->refusal)
        return NULL;
    allowance->bytes_left -= size_bytes;
    void *memory = arena_alloc(allowance->arena, size_bytes, 1);
    allowance->is_out_of_memory |= !memory;
    return memory;
}

static void leave_to_arena(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

void *protobuf_unpack(const ProtobufCMessageDescriptor *type, struct span bytes,
                      struct arena *arena, struct error *error)
{
    struct allowance allowance = {arena, __builtin_frame_address(0),
                                  bytes.size * MAX_GROWTH + SPARE_BYTES};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &allowance};
    jmp_buf *guard = arena->on_failure;
    arena->on_failure = NULL;
    void *message =
        protobuf_c_message_unpack(type, &allocator, bytes.size, (const uint8_t *)bytes.data);
    arena->on_failure = guard;
    if (allowance.is_out_of_memory)
        error_no_memory(error);
    else if (!message)
        error_set(error, ERROR_INVALID, "%s",
                  allowance.refusal ?: "it is cut off, or in another format");
    return message;
}
