/* gRPC's reflection. */
#include "server/protocol/admin/admin.h"

#include "server/protocol/message.h"

/* A FileDescriptorSet of every .proto in server/protocol. */
static const unsigned char DESCRIPTORS[] = {
#include "descriptors.inc"
};

/* The numbers of fields: of the descriptors, and of reflection. */
enum {
    SET_FILE = 1,
    NAME = 1,
    FILE_PACKAGE = 2,
    FILE_IMPORT,
    FILE_MESSAGE,
    FILE_ENUM,
    FILE_SERVICE
};
enum { ASK_FILE = 3, ASK_SYMBOL, ASK_EXTENSION, ASK_EXTENSIONS, ASK_SERVICES };
enum { TELL_REQUEST = 2, TELL_FILES = 4, TELL_EXTENSIONS, TELL_SERVICES, TELL_ERROR };
enum { ITEM = 1, ERROR_STATUS = 1, ERROR_MESSAGE };

static struct wire all_files(struct exchange *exchange)
{
    return (struct wire){{(const char *)DESCRIPTORS, sizeof DESCRIPTORS}, &exchange->is_garbled};
}

/* Takes a name off the front of a symbol, with the dot after it. */
static bool take_name(struct span *symbol, struct span name)
{
    if (symbol->size < name.size || memcmp(symbol->data, name.data, name.size) != 0 ||
        (symbol->size > name.size && symbol->data[name.size] != '.'))
        return false;
    *symbol = span_after(*symbol, name.size + (symbol->size > name.size));
    return true;
}

/* Whether it is one of the file's own, or lies within one. */
static bool has_symbol(struct wire file, struct span symbol)
{
    if (!take_name(&symbol, wire_string(file, FILE_PACKAGE)))
        return false;
    for (struct wire_field field; wire_next(&file, &field);)
        if (field.key >= WIRE_BYTES(FILE_MESSAGE) && field.key <= WIRE_BYTES(FILE_SERVICE) &&
            take_name(&symbol, wire_string(field.content, NAME)))
            return true;
    return false;
}

/* TensorFlow Serving leaves the package out of its names. */
bool reflection_has_service(struct exchange *exchange, struct span name)
{
    struct wire file, service;
    for (struct wire files = all_files(exchange); wire_next_of(&files, SET_FILE, &file);) {
        struct span rest = name;
        take_name(&rest, wire_string(file, FILE_PACKAGE));
        while (wire_next_of(&file, FILE_SERVICE, &service))
            if (span_equal(rest, wire_string(service, NAME)))
                return true;
    }
    return false;
}

static void put_services(struct exchange *exchange, struct wire_writer *writer)
{
    struct wire file, service;
    struct wire_mark list = wire_open(writer, TELL_SERVICES);
    for (struct wire files = all_files(exchange); wire_next_of(&files, SET_FILE, &file);) {
        struct span package = wire_string(file, FILE_PACKAGE);
        while (wire_next_of(&file, FILE_SERVICE, &service)) {
            struct span own = wire_string(service, NAME);
            struct wire_mark item = wire_open(writer, ITEM), name = wire_open(writer, NAME);
            text_printf(writer->out, "%.*s.%.*s", SPAN_QUOTE(package), SPAN_QUOTE(own));
            wire_close(writer, name);
            wire_close(writer, item);
        }
    }
    wire_close(writer, list);
}

/* With its imports after it. False if there is none. */
static bool put_file(struct exchange *exchange, struct wire_writer *writer, struct span name,
                     bool is_symbol)
{
    struct wire file, import;
    for (struct wire files = all_files(exchange); wire_next_of(&files, SET_FILE, &file);) {
        if (is_symbol ? !has_symbol(file, name) : !span_equal(name, wire_string(file, NAME)))
            continue;
        wire_put_bytes(writer, ITEM, file.rest);
        while (wire_next_of(&file, FILE_IMPORT, &import))
            put_file(exchange, writer, import.rest, false);
        return true;
    }
    return false;
}

static bool put_files(struct exchange *exchange, struct wire_writer *writer,
                      const struct wire_field *question)
{
    bool is_symbol = question->key == WIRE_BYTES(ASK_SYMBOL);
    size_t length = writer->out->length;
    struct wire_mark list = wire_open(writer, TELL_FILES);
    bool is_found = (is_symbol || question->key == WIRE_BYTES(ASK_FILE)) &&
                    put_file(exchange, writer, question->content.rest, is_symbol);
    wire_close(writer, list);
    if (!is_found)
        writer->out->length = length;
    return is_found;
}

bool write_reflection(struct exchange *exchange)
{
    struct wire request = message_of(exchange);
    struct wire_writer writer = {&exchange->out};
    struct wire_field question = {0}, field;
    wire_put_bytes(&writer, TELL_REQUEST, request.rest);
    while (wire_next(&request, &field))
        if (field.key >= WIRE_BYTES(ASK_FILE) && field.key <= WIRE_BYTES(ASK_SERVICES))
            question = field;
    if (question.key == WIRE_BYTES(ASK_SERVICES)) {
        put_services(exchange, &writer);
    } else if (question.key == WIRE_BYTES(ASK_EXTENSIONS)) {
        wire_put_string(&writer, TELL_EXTENSIONS, "");
    } else if (!put_files(exchange, &writer, &question)) {
        struct wire_mark error = wire_open(&writer, TELL_ERROR);
        wire_put_integer(&writer, ERROR_STATUS, GRPC_NOT_FOUND);
        wire_put_string(&writer, ERROR_MESSAGE, "no schema of this server has that name");
        wire_close(&writer, error);
    }
    return true;
}
