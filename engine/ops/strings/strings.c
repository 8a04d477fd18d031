#include "engine/ops/strings/strings.h"

#include <unistr.h>

bool strings_map(const struct call *call, string_map *map, const void *context)
{
    const struct span *x = input_strings(call, 0);
    char *y = call->out[0]->data;
    size_t item_bytes = dtype_size(call->out[0]->dtype);
    for (int64_t i = 0, count = tensor_count(call->in[0]); i < count; i++)
        if (!call_goes_on(call) ||
            !map(call, context, x[i].data ? x[i] : span_of(""), y + i * item_bytes))
            return false;
    return true;
}

char *string_make(const struct call *call, size_t size_bytes, struct span *string)
{
    char *room = workspace_keep(call->workspace, size_bytes, call->error);
    *string = (struct span){room, size_bytes};
    return room;
}

bool string_keep(const struct call *call, struct span from, struct span *string)
{
    char *room = string_make(call, from.size, string);
    if (room && from.size)
        memcpy(room, from.data, from.size);
    return room != NULL;
}

size_t string_next(struct span text, int32_t *character)
{
    enum { IS_CUT_OFF = -2 };
    const uint8_t *bytes = (const uint8_t *)text.data;
    ucs4_t read = bytes[0];
    int size = read < 0x80 ? 1 : u8_mbtoucr(&read, bytes, text.size);
    *character = size > 0 ? (int32_t)read : NO_CHARACTER;
    if (size > 0)
        return size;
    size_t begun = 1;
    while (begun < text.size && u8_mbtoucr(&read, bytes, begun + 1) == IS_CUT_OFF)
        begun++;
    return begun;
}

char *string_show(struct span string, char shown[STRING_SHOWN_BYTES])
{
    for (size_t i = 0; i < string.size && i < STRING_SHOWN_BYTES - 1; i++)
        shown[i] = isprint((unsigned char)string.data[i]) ? string.data[i] : '?';
    return shown;
}
