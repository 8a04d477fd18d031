#include "server/protocol/codec/wire_json.h"

#include "server/common/utf8.h"

#include <stdlib.h>

static bool is_map(const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_MESSAGE &&
           protobuf_c_message_descriptor_get_field_by_name(field->descriptor, "key");
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* A string is an enum's name, or the digits of a 64-bit number. */
static int64_t integer_of(const ProtobufCFieldDescriptor *field, json_t *value)
{
    const char *string = json_string_value(value);
    if (!string)
        return json_is_true(value) ? 1 : json_integer_value(value);
    if (field->type != PROTOBUF_C_TYPE_ENUM)
        return strtoll(string, NULL, 10);
    const ProtobufCEnumValue *named =
        protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, string);
    return named ? named->value : 0;
}

static void put_value(struct wire_writer *writer, const ProtobufCFieldDescriptor *field,
                      json_t *value)
{
    int number = (int)field->id;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        struct wire_mark mark = wire_open(writer, number);
        wire_put_json(writer, field->descriptor, value);
        wire_close(writer, mark);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        wire_put_bytes(writer, number,
                       (struct span){json_string_value(value), json_string_length(value)});
    } else {
        wire_put_integer(writer, number, (uint64_t)integer_of(field, value));
    }
}

static void put_map(struct wire_writer *writer, const ProtobufCFieldDescriptor *field, json_t *map)
{
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value) {
        struct wire_mark entry = wire_open(writer, (int)field->id);
        wire_put_string(writer, MAP_KEY, key);
        put_value(writer, protobuf_c_message_descriptor_get_field(field->descriptor, MAP_VALUE),
                  value);
        wire_close(writer, entry);
    }
}

void wire_put_json(struct wire_writer *writer, const ProtobufCMessageDescriptor *type,
                   json_t *object)
{
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        json_t *value = json_object_get(object, field->name);
        if (is_map(field))
            put_map(writer, field, value);
        else if (json_is_array(value))
            for (size_t i = 0; i < json_array_size(value); i++)
                put_value(writer, field, json_array_get(value, i));
        else if (value && !json_is_null(value))
            put_value(writer, field, value);
    }
}

/* ---- Reading --------------------------------------------------------------------------------- */

static bool is_integer(const ProtobufCFieldDescriptor *field)
{
    return field->type != PROTOBUF_C_TYPE_MESSAGE && field->type != PROTOBUF_C_TYPE_STRING &&
           field->type != PROTOBUF_C_TYPE_BYTES;
}

static json_t *read_value(const ProtobufCFieldDescriptor *field, const struct wire_field *found)
{
    struct span bytes = found->content.rest;
    if (is_integer(field))
        return json_integer((json_int_t)found->integer);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return wire_read_json(found->content, field->descriptor);
    *found->content.is_garbled |= field->type == PROTOBUF_C_TYPE_STRING &&
                                  (!utf8_is_valid(bytes) || memchr(bytes.data, 0, bytes.size));
    return utf8_json_n(bytes.data, bytes.size);
}

static uint32_t key_of(const ProtobufCFieldDescriptor *field)
{
    return is_integer(field) ? WIRE_VARINT(field->id) : WIRE_BYTES(field->id);
}

static bool add_entry(json_t *map, const ProtobufCMessageDescriptor *type, struct wire entry)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(type, MAP_VALUE);
    struct wire_field name = wire_find(entry, WIRE_BYTES(MAP_KEY)),
                      value = wire_find(entry, key_of(field));
    json_t *key = read_value(protobuf_c_message_descriptor_get_field(type, MAP_KEY), &name);
    bool ok = json_object_set_new(map, json_string_value(key), read_value(field, &value)) == 0;
    json_decref(key);
    return ok;
}

static bool add_field(json_t *object, const ProtobufCFieldDescriptor *field,
                      struct wire_field *found)
{
    bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    bool is_packed = is_repeated && is_integer(field) && found->key == WIRE_BYTES(field->id);
    if (found->key != key_of(field) && !is_packed)
        return true;
    if (!is_repeated)
        return json_object_set_new(object, field->name, read_value(field, found)) == 0;
    if (!json_object_get(object, field->name))
        json_object_set_new(object, field->name, is_map(field) ? json_object() : json_array());
    json_t *all = json_object_get(object, field->name);
    if (is_map(field))
        return add_entry(all, field->descriptor, found->content);
    bool ok = is_packed || json_array_append_new(all, read_value(field, found)) == 0;
    while (ok && is_packed && found->content.rest.size &&
           wire_take_varint(&found->content, &found->integer))
        ok = json_array_append_new(all, read_value(field, found)) == 0;
    return ok;
}

json_t *wire_read_json(struct wire wire, const ProtobufCMessageDescriptor *type)
{
    json_t *object = json_object();
    for (struct wire_field found; object && wire_next(&wire, &found);) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, found.key >> 3);
        if (field && !add_field(object, field, &found)) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}
