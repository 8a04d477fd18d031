/* Gathers all that stops a model from loading, so that its author needs only one attempt. */
#include "engine/import/format.h"

enum { NAMES_SHOWN = 3 };

struct problem {
    const char *what, *cause;
    const char *names[NAMES_SHOWN];
    int count;
    struct problem *next;
};

static void record(struct import *import, const char *what, const char *name)
{
    struct arena *arena = &import->arena;
    const char *cause = import->error->message;
    const char *key = arena_printf(arena, "%s %s", what, cause);
    struct problem *problem = map_get(&import->problems_by_cause, key);
    if (!problem) {
        problem = arena_new(arena, struct problem, 1);
        problem->what = arena_printf(arena, "%s", what);
        problem->cause = arena_printf(arena, "%s", cause);
        map_put(&import->problems_by_cause, arena, key, problem);
        *(import->problems ? import->last_problem : &import->problems) = problem;
        import->last_problem = &problem->next;
    }
    if (problem->count < NAMES_SHOWN)
        problem->names[problem->count] = name;
    problem->count++;
}

struct value *problem_note(struct import *import, struct graph *graph, const char *what,
                           const char *name, const struct value *like)
{
    struct error *error = import->error;
    if (error->code == ERROR_UNSUPPORTED) {
        record(import, what, name);
    } else if (!import->problems || error->code != ERROR_INVALID) {
        /* After the first stand-in, what looks invalid may be the stand-in's fault. */
        error_prefix(error, "%s '%s'", what, name);
        return NULL;
    }
    struct value *value = graph_add_value(graph);
    value->tensor.dtype = DTYPE_F32;
    value->tensor.shape.rank = like && value_rank(like) != RANK_UNKNOWN ? value_rank(like) : 0;
    for (int i = 0; i < MAX_RANK; i++)
        value->tensor.shape.dims[i] = DIM_UNKNOWN;
    return value;
}

static void write_line(const struct problem *problem, struct text *lines)
{
    text_printf(lines, "%s ", problem->what);
    for (int i = 0; i < problem->count && i < NAMES_SHOWN; i++)
        text_printf(lines, "%s'%.200s'", i ? ", " : "", problem->names[i]);
    if (problem->count > NAMES_SHOWN)
        text_printf(lines, " and %d more", problem->count - NAMES_SHOWN);
    text_printf(lines, ": %s", problem->cause);
}

bool problems_report(const struct import *import, struct text *lines)
{
    size_t earlier = lines->length; /* from the model's other signatures */
    for (const struct problem *problem = import->problems; problem; problem = problem->next) {
        size_t start = lines->length;
        write_line(problem, lines);
        /* The names are the file's, and must not start lines of their own. */
        for (size_t i = start; i < lines->length; i++)
            if ((unsigned char)lines->data[i] < ' ')
                lines->data[i] = ' ';
        text_puts(lines, "\n");
        if (earlier && memmem(lines->data, earlier, lines->data + start, lines->length - start))
            lines->data[lines->length = start] = '\0';
    }
    int count = 0;
    for (size_t i = 0; i < lines->length; i++)
        count += lines->data[i] == '\n';
    return !import->problems || error_fail(import->error, ERROR_UNSUPPORTED,
                                           "the model uses %d thing%s that inferd does not support",
                                           count, count == 1 ? "" : "s");
}
