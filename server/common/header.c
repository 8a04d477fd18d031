#include "server/common/header.h"

bool header_next(struct span *rest, char separator, struct span *item)
{
    if (!rest->size)
        return false;
    size_t size = 0;
    for (bool quoted = false; size < rest->size && (quoted || rest->data[size] != separator);)
        quoted ^= rest->data[size++] == '"';
    *item = span_trim((struct span){rest->data, size});
    *rest = span_after(*rest, size + (size < rest->size));
    return true;
}

struct span header_parameter(struct span header, const char *name)
{
    for (struct span item, key; header_next(&header, ';', &item);) {
        if (!header_next(&item, '=', &key) || !span_is_any_case(key, name))
            continue;
        item = span_trim(item);
        bool quoted = item.size >= 2 && item.data[0] == '"' && item.data[item.size - 1] == '"';
        return quoted ? (struct span){item.data + 1, item.size - 2} : item;
    }
    return span_of("");
}

int64_t header_count(struct span digits)
{
    int64_t count = digits.size ? 0 : -1;
    for (size_t i = 0; i < digits.size; i++) {
        if (!isdigit((unsigned char)digits.data[i]))
            return -1;
        if (__builtin_mul_overflow(count, 10, &count) ||
            __builtin_add_overflow(count, digits.data[i] - '0', &count))
            count = INT64_MAX;
    }
    return count;
}
