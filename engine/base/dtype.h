/* Element types. */
#ifndef INFERD_BASE_DTYPE_H
#define INFERD_BASE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Numbered as in ONNX, whose attributes name a type by its number. */
enum dtype {
    DTYPE_NONE = 0,
    DTYPE_F32 = 1,
    DTYPE_U8 = 2,
    DTYPE_I8 = 3,
    DTYPE_U16 = 4,
    DTYPE_I16 = 5,
    DTYPE_I32 = 6,
    DTYPE_I64 = 7,
    DTYPE_BYTES = 8, /* a struct span, whose bytes belong to the request, the graph or the run */
    DTYPE_BOOL = 9,  /* one byte, 0 or 1 */
    DTYPE_F16 = 10,
    DTYPE_F64 = 11,
    DTYPE_U32 = 12,
    DTYPE_U64 = 13,
    DTYPE_BF16 = 16,
    DTYPE_SEQUENCE = 31, /* a list of tensors; it exists only inside a graph */
};

/* Sets of types, as bit masks. */
#define DTYPES(name) (UINT32_C(1) << DTYPE_##name)
#define DTYPES_FLOAT (DTYPES(F32) | DTYPES(F64) | DTYPES(F16) | DTYPES(BF16))
#define DTYPES_HALF (DTYPES(F16) | DTYPES(BF16))
#define DTYPES_BYTE (DTYPES(I8) | DTYPES(U8))
#define DTYPES_SIGNED (DTYPES(I8) | DTYPES(I16) | DTYPES(I32) | DTYPES(I64))
#define DTYPES_UNSIGNED (DTYPES(U8) | DTYPES(U16) | DTYPES(U32) | DTYPES(U64))
#define DTYPES_INTEGER (DTYPES_SIGNED | DTYPES_UNSIGNED)
#define DTYPES_NUMBER (DTYPES_FLOAT | DTYPES_INTEGER)
#define DTYPES_PLAIN (DTYPES_NUMBER | DTYPES(BOOL)) /* whose elements point to nothing */
#define DTYPES_TENSOR (DTYPES_PLAIN | DTYPES(BYTES))

/* `dtype` may be any number, so this also validates one that came from a file. */
static inline bool dtype_in(int64_t dtype, uint32_t set)
{
    return dtype >= 0 && dtype < 32 && (set >> dtype & 1);
}

size_t dtype_size(enum dtype dtype);

/* The names of the Open Inference Protocol: "FP32", "INT64", "BOOL". */
const char *dtype_name(enum dtype dtype);

/* ONNX's name for a type that inferd does not have. */
const char *dtype_foreign_name(int64_t number);

/* The 16-bit floats. Narrowing rounds once, to nearest even. */
float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);

#endif
