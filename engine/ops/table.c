#include "engine/ops/table.h"

#include <string.h>

/* A family is an array that ends with a zeroed row. */
#define FAMILY(name) extern const struct op name##_ops[];
#include "engine/ops/families.def"
#undef FAMILY

static const struct op *const families[] = {
#define FAMILY(name) name##_ops,
#include "engine/ops/families.def"
#undef FAMILY
};

const struct op *op_find(const char *name)
{
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const struct op *op = families[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

const struct op *op_at(int index)
{
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const struct op *op = families[i]; op->name; op++)
            if (index-- == 0)
                return op;
    return NULL;
}
