/* TensorFlow's types. */
#include "server/protocol/tfserving/tfserving.h"

#include "server/protocol/tfserving/tensors.pb-c.h"

#define TYPE(name) TENSORFLOW__DATA_TYPE__DT_##name

const struct v1_type V1_TYPES[] = {
    [DTYPE_F32] = {TYPE(FLOAT), 5},   [DTYPE_F64] = {TYPE(DOUBLE), 6},
    [DTYPE_I8] = {TYPE(INT8), 7},     [DTYPE_U8] = {TYPE(UINT8), 7},
    [DTYPE_I16] = {TYPE(INT16), 7},   [DTYPE_U16] = {TYPE(UINT16), 7},
    [DTYPE_I32] = {TYPE(INT32), 7},   [DTYPE_BYTES] = {TYPE(STRING), 8},
    [DTYPE_I64] = {TYPE(INT64), 10},  [DTYPE_BOOL] = {TYPE(BOOL), 11},
    [DTYPE_F16] = {TYPE(HALF), 13},   [DTYPE_BF16] = {TYPE(BFLOAT16), 13},
    [DTYPE_U32] = {TYPE(UINT32), 16}, [DTYPE_U64] = {TYPE(UINT64), 17},
};

const char *v1_type_name(uint64_t number)
{
    const ProtobufCEnumValue *value =
        protobuf_c_enum_descriptor_get_value(&tensorflow__data_type__descriptor, (int)number);
    return value ? value->name : "of a kind that inferd does not have";
}
