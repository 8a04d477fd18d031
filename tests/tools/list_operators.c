/* Prints the table that ends docs/operators.md, from the engine's own. */
#include "engine/ops/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_types(uint32_t set)
{
    static const struct {
        uint32_t set;
        const char *name;
    } groups[] = {
        {DTYPES_TENSOR, "any"},        {DTYPES_PLAIN, "plain"},     {DTYPES_NUMBER, "number"},
        {DTYPES_FLOAT, "float"},       {DTYPES_INTEGER, "integer"}, {DTYPES_SIGNED, "signed"},
        {DTYPES_UNSIGNED, "unsigned"},
    };
    for (int i = 0; i < COUNT_OF(groups); i++) {
        if ((set & groups[i].set) == groups[i].set) {
            set &= ~groups[i].set;
            printf("%s%s", groups[i].name, set ? ", " : "");
        }
    }
    for (; set; set &= set - 1)
        printf("%s%s", dtype_name(__builtin_ctz(set)), set & (set - 1) ? ", " : "");
}

static void print_signature(const struct op *op)
{
    static const char *const words[] = {
        ['b'] = "BOOL",  ['f'] = "FP32", ['w'] = "INT32",    ['l'] = "INT64", ['i'] = "index",
        ['a'] = "plain", ['t'] = "any",  ['q'] = "sequence", ['s'] = "BYTES", ['x'] = "value",
        ['T'] = "T",     ['U'] = "U",    ['V'] = "V",
    };
    printf("`");
    for (const char *c = op->signature; *c; c++) {
        int letter = (unsigned char)*c;
        if (strncmp(c, " ~", 2) == 0) {
            c += strcspn(c + 1, " ");
        } else if (letter == '@') {
            int length = (int)strcspn(c, " ?*");
            printf("%.*s", length, c);
            c += length - 1;
        } else if (letter < COUNT_OF(words) && words[letter]) {
            printf("%s", words[letter]);
        } else {
            printf("%c", letter);
        }
    }
    printf("` | ");
    for (int i = 0, shown = 0; i < COUNT_OF(op->types); i++) {
        if (strchr(op->signature, 'T' + i)) {
            printf("%s%c: ", shown++ ? "; " : "", 'T' + i);
            print_types(op->types[i] ? op->types[i] : DTYPES_PLAIN);
        }
    }
}

/* Their names, and the choices of a string. */
static void print_attributes(const struct op *op)
{
    const char *end = op->attributes ? op->attributes : "";
    for (int shown = 0; *(end += strspn(end, " "));) {
        const char *word = end, *colon = strchr(word, ':');
        end += strcspn(end, " ");
        if (*word == '~')
            continue;
        printf("%s%.*s", shown++ ? ", " : "", (int)(colon - word), word);
        if (colon[1] == ATTR_KIND_STRING && colon[2] == '=') {
            printf(" (");
            for (const char *c = colon + 3; c < end; c++)
                printf("%c", *c == '|' ? '/' : *c);
            printf(")");
        }
    }
}

static const char *batching(const struct op *op)
{
    if (op->batch_axis || op->flags & (OP_VIEW | OP_ELEMENTWISE | OP_READS_SHAPE))
        return "rule";
    return op->run ? "never" : "rewritten";
}

static int by_name(const void *a, const void *b)
{
    return strcmp(op_at(*(const int *)a)->name, op_at(*(const int *)b)->name);
}

int main(void)
{
    int count = 0;
    while (op_at(count))
        count++;
    int *order = calloc(count + 1, sizeof *order);
    if (!order)
        return 1;
    for (int i = 0; i < count; i++)
        order[i] = i;
    qsort(order, count, sizeof *order, by_name);

    printf("| Operator | Inputs and outputs | Types | Attributes | Batching |\n");
    printf("|---|---|---|---|---|\n");
    for (int i = 0; i < count; i++) {
        const struct op *op = op_at(order[i]);
        if (op->flags & OP_INTERNAL)
            continue;
        printf("| %s | ", op->name);
        print_signature(op);
        printf(" | ");
        print_attributes(op);
        printf(" | %s |\n", batching(op));
    }
    free(order);
    return fflush(stdout) != 0;
}
