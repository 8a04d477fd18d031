#include "engine/import/import.h"

#include "engine/import/format.h"

static bool is_named_for(const struct model_format *format, const char *name)
{
    const char *dot = strrchr(name, '.');
    return strcmp(name, format->usual_file) == 0 ||
           (format->suffix && dot && dot > name && strcmp(dot, format->suffix) == 0);
}

static const struct format *find_format(const char *path)
{
    const char *slash = strrchr(path, '/');
    for (const struct format *const *format = FORMATS; *format; format++)
        if (is_named_for(&(*format)->names, slash ? slash + 1 : path))
            return *format;
    return NULL;
}

static const struct format *format_of_file(const struct file *file)
{
    const struct format *format = find_format(file->path);
    return format && !(format->disowns && format->disowns(file)) ? format : FORMATS[0];
}

const struct model_format *model_format_of(const char *path)
{
    const struct format *format = find_format(path);
    return format ? &format->names : NULL;
}

const struct model_format *model_main_format(void)
{
    return &FORMATS[0]->names;
}

/* ---- Reading a file -------------------------------------------------------------------------- */

struct holding {
    void *held;
    void (*release)(void *held);
    struct holding *next;
};

void *import_hold(struct import *import, size_t size_bytes, void (*release)(void *held))
{
    struct holding *holding = arena_new(&import->arena, struct holding, 1);
    *holding = (struct holding){arena_alloc_zeroed(&import->arena, 1, size_bytes), release,
                                import->holdings};
    import->holdings = holding;
    return holding->held;
}

struct reading {
    struct import *import;
    struct arena *results;
    import_reader *read;
    void *context;
};

static bool read_guarded(void *context)
{
    const struct reading *reading = context;
    reading->import->arena.on_failure = reading->results->on_failure;
    return reading->read(reading->import, reading->context);
}

/* `results` is the arena for what outlives the reading. */
static bool read_file(struct import *import, const char *path, struct arena *results,
                      import_reader *read, void *context)
{
    if (!file_open(&import->file, path, import->error))
        return false;
    import->format = format_of_file(&import->file);
    bool ok = arena_guard(results, read_guarded, &(struct reading){import, results, read, context},
                          import->error);
    for (const struct holding *holding = import->holdings; holding; holding = holding->next)
        holding->release(holding->held);
    file_close(&import->file);
    arena_free(&import->arena);
    return ok;
}

bool import_read(const char *path, import_reader *read, void *context, struct error *error)
{
    struct import import = {.error = error};
    return read_file(&import, path, &import.arena, read, context);
}

/* ---- Signatures ------------------------------------------------------------------------------ */

static bool list_signatures(struct import *import, struct signature_list *list)
{
    static const char *const usual[] = {"serving_default"};
    *list = (struct signature_list){COUNT_OF(usual), usual};
    return (!import->format->list_signatures || import->format->list_signatures(import, list)) &&
           (list->count > 0 ||
            error_fail(import->error, ERROR_INVALID, "the model has no signature"));
}

static const struct declared_port *copy_ports(struct arena *arena,
                                              const struct declared_port *ports, int count)
{
    struct declared_port *copies = arena_new(arena, struct declared_port, count);
    for (int i = 0; i < count; i++) {
        copies[i] = ports[i];
        copies[i].name = arena_printf(arena, "%s", ports[i].name);
        copies[i].tensor_name = arena_printf(arena, "%s", ports[i].tensor_name);
    }
    return copies;
}

static const struct signature_info *copy_infos(struct arena *arena,
                                               const struct signature_list *list)
{
    struct signature_info *infos = arena_copy(arena, list->infos, list->count * sizeof *infos);
    for (struct signature_info *info = infos; info < infos + list->count; info++) {
        info->method = arena_printf(arena, "%s", info->method);
        info->inputs = copy_ports(arena, info->inputs, info->input_count);
        info->outputs = copy_ports(arena, info->outputs, info->output_count);
    }
    return infos;
}

struct listing {
    struct arena *arena;
    struct signature_list list;
};

static bool copy_signatures(struct import *import, void *context)
{
    struct listing *listing = context;
    struct signature_list *list = &listing->list;
    if (!list_signatures(import, list))
        return false;
    const char **names = arena_new(listing->arena, const char *, list->count);
    for (int i = 0; i < list->count; i++)
        names[i] = arena_printf(listing->arena, "%s", list->names[i]);
    list->names = names;
    list->infos = list->infos ? copy_infos(listing->arena, list) : NULL;
    return true;
}

bool model_signatures(const char *path, struct arena *arena, struct signature_list *list,
                      struct error *error)
{
    struct listing listing = {arena};
    bool ok = read_file(&(struct import){.error = error}, path, arena, copy_signatures, &listing);
    *list = ok ? listing.list : (struct signature_list){0};
    return ok;
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

static const char *choose_signature(struct import *import)
{
    const char *wanted = import->options->signature;
    struct signature_list list;
    if (!list_signatures(import, &list))
        return NULL;
    for (int i = 0; i < list.count; i++)
        if (!wanted || strcmp(list.names[i], wanted) == 0)
            return list.names[i];
    error_set(import->error, ERROR_INVALID, "the model has no signature '%s'", wanted);
    return NULL;
}

static bool build_graph(struct import *import, void *context)
{
    (void)context;
    const char *signature = choose_signature(import);
    if (!signature)
        return false;
    import->info->platform = import->format->names.platform;
    import->info->inputs = arena_new(import->graph->arena, struct port, 0);
    bool ok = import->format->import(import, signature);
    return problems_report(import, &import->report->unsupported) && ok &&
           (import->info->output_count > 0 ||
            error_fail(import->error, ERROR_INVALID, "the model has no outputs"));
}

bool import_graph(const char *path, const struct model_options *options, struct graph *graph,
                  struct model_info *info, struct load_report *report, struct error *error)
{
    struct import import = {
        .error = error, .options = options, .graph = graph, .info = info, .report = report};
    return read_file(&import, path, graph->arena, build_graph, NULL);
}

/* ---- Single tensors -------------------------------------------------------------------------- */

struct wanted_tensor {
    const char *name;
    struct arena *arena;
    struct tensor *tensor;
};

static void release_graph(void *held)
{
    struct graph **graph = held;
    if (*graph)
        graph_release(*graph);
}

static bool copy_tensor(struct import *import, void *context)
{
    const struct wanted_tensor *wanted = context;
    if (!import->format->read_tensor)
        return error_fail(import->error, ERROR_UNSUPPORTED, "%s is no file of weights",
                          import->file.path);
    struct graph **held = (struct graph **)import_hold(import, sizeof(void *), release_graph);
    import->graph = *held = graph_create(&import->arena, (size_t)budget_limit().size_bytes);
    const struct value *value = import->format->read_tensor(import, wanted->name);
    if (!value)
        return false;
    *wanted->tensor = (struct tensor){value->tensor.dtype, value->tensor.shape};
    return tensor_copy(wanted->tensor, &value->tensor, wanted->arena);
}

bool model_read_tensor(const char *path, const char *name, struct arena *arena,
                       struct tensor *tensor, struct error *error)
{
    return read_file(&(struct import){.error = error}, path, arena, copy_tensor,
                     &(struct wanted_tensor){name, arena, tensor});
}

/* ---- Surveys --------------------------------------------------------------------------------- */

struct survey {
    tensor_reader *read;
    void *context;
};

static bool run_survey(struct import *import, void *context)
{
    const struct survey *survey = context;
    return (!import->format->survey || import->format->survey(import)) &&
           survey->read(import->tensors, import->tensor_count, survey->context, import->error);
}

bool import_survey(const char *path, tensor_reader *read, void *context, struct error *error)
{
    return import_read(path, run_survey, &(struct survey){read, context}, error);
}
