/*
 * protobuf-c copies every field that it parses. So it is given an outline of the file, in which the
 * raw data of each large tensor is replaced by its place. Whatever is not well formed is passed on
 * as it is, for protobuf-c to refuse.
 */
#include "engine/import/outline.h"

#include "engine/base/wire.h"

enum { RAW_OFFSET = 536870001, RAW_LENGTH };
enum { LARGE_BYTES = 4096, WINDOW_BYTES = 4096, MAX_DEPTH = 32 };

/* A field's head is a tag and a varint. A length is written in five bytes, to be set later. */
enum { HEAD_BYTES = 2 * MAX_VARINT_BYTES, LENGTH_BYTES = 5 };

struct outliner {
    const struct file *file;
    struct text *outline;
    struct error *error;
    uint8_t window[WINDOW_BYTES];
    size_t window_start, window_end;
};

struct field {
    uint64_t tag;
    size_t start, end; /* of its payload */
};

/* False if there is no whole field at `at`, whose head is in the window. */
static bool find_field(const struct outliner *outliner, size_t at, size_t end, struct field *field)
{
    size_t head_bytes = min_i64(HEAD_BYTES, (int64_t)(end - at));
    struct wire head = {
        {(const char *)outliner->window + (at - outliner->window_start), head_bytes},
        &(bool){false}};
    uint64_t size_bytes;
    if (!wire_take_varint(&head, &field->tag))
        return false;
    switch (field->tag & 7) {
    case WIRE_FIXED64(0): size_bytes = 8; break;
    case WIRE_FIXED32(0): size_bytes = 4; break;
    case WIRE_VARINT(0):
    case WIRE_BYTES(0):
        if (!wire_take_varint(&head, &size_bytes))
            return false;
        size_bytes = (field->tag & 7) == WIRE_BYTES(0) ? size_bytes : 0;
        break;
    default: return false;
    }
    field->start = at + head_bytes - head.rest.size;
    field->end = field->start + size_bytes;
    return size_bytes <= end - field->start;
}

static bool slide_window(struct outliner *outliner, size_t at)
{
    if (at + HEAD_BYTES <= outliner->window_end)
        return true;
    outliner->window_start = at;
    outliner->window_end = at + WINDOW_BYTES;
    return file_read(outliner->file, at, outliner->window,
                     min_i64(WINDOW_BYTES, (int64_t)(outliner->file->size_bytes - at)),
                     outliner->error);
}

static bool copy(struct outliner *outliner, size_t start, size_t end)
{
    char *room = text_reserve(outliner->outline, end - start);
    if (!room)
        return error_no_memory(outliner->error);
    text_commit(outliner->outline, end - start);
    return file_read(outliner->file, start, room, end - start, outliner->error);
}

static void write_padded(char *to, uint64_t value)
{
    for (int i = 0; i < LENGTH_BYTES; i++, value >>= 7)
        to[i] = (char)((value & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static void append_head(struct text *outline, uint64_t tag, uint64_t value)
{
    char head[2 * LENGTH_BYTES];
    write_padded(head, tag);
    write_padded(head + LENGTH_BYTES, value);
    text_append(outline, head, sizeof head);
}

static bool is_worth_outlining(const ProtobufCMessageDescriptor *type,
                               const ProtobufCFieldDescriptor *kind)
{
    return kind->type == PROTOBUF_C_TYPE_MESSAGE ||
           (kind->type == PROTOBUF_C_TYPE_BYTES && kind->label != PROTOBUF_C_LABEL_REPEATED &&
            protobuf_c_message_descriptor_get_field(type, RAW_OFFSET));
}

static bool outline_message(struct outliner *outliner, const ProtobufCMessageDescriptor *type,
                            size_t start, size_t end, int depth);

static bool outline_field(struct outliner *outliner, const ProtobufCFieldDescriptor *kind,
                          struct field field, int depth)
{
    struct text *outline = outliner->outline;
    if (kind->type == PROTOBUF_C_TYPE_BYTES) {
        append_head(outline, WIRE_VARINT(RAW_OFFSET), field.start);
        append_head(outline, WIRE_VARINT(RAW_LENGTH), field.end - field.start);
        return true;
    }
    append_head(outline, field.tag, 0);
    size_t payload = outline->length;
    if (!outline_message(outliner, kind->descriptor, field.start, field.end, depth + 1))
        return false;
    write_padded(outline->data + payload - LENGTH_BYTES, outline->length - payload);
    return true;
}

static bool outline_message(struct outliner *outliner, const ProtobufCMessageDescriptor *type,
                            size_t start, size_t end, int depth)
{
    struct field field;
    for (size_t at = start; at < end && depth < MAX_DEPTH; at = field.end) {
        if (!slide_window(outliner, at))
            return false;
        if (!find_field(outliner, at, end, &field) || field.tag > UINT32_MAX)
            break;
        const ProtobufCFieldDescriptor *kind =
            field.end - field.start < LARGE_BYTES
                ? NULL
                : protobuf_c_message_descriptor_get_field(type, (unsigned)(field.tag >> 3));
        if (!kind || !is_worth_outlining(type, kind))
            continue;
        if (!copy(outliner, start, at) || !outline_field(outliner, kind, field, depth))
            return false;
        start = field.end;
    }
    return copy(outliner, start, end);
}

void *outline_unpack(struct import *import, const ProtobufCMessageDescriptor *type)
{
    struct text outline = {0};
    struct outliner outliner = {&import->file, &outline, import->error};
    void *message = outline_message(&outliner, type, 0, import->file.size_bytes, 0)
                        ? protobuf_unpack(type, (struct span){outline.data, outline.length},
                                          &import->arena, import->error)
                        : NULL;
    text_free(&outline);
    return message;
}
