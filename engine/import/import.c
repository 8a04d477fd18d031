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

struct reading {
    struct import import;
    bool (*read)(struct reading *reading);
    struct arena *results;
    const struct format *format;
    struct signature_list signatures;
};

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

static bool read_guarded(void *context)
{
    struct reading *reading = context;
    reading->import.arena.on_failure = reading->results->on_failure;
    return reading->read(reading);
}

/* The caller frees the import's arena. */
static bool read_file(struct reading *reading, const char *path)
{
    struct import *import = &reading->import;
    if (!file_open(&import->file, path, import->error))
        return false;
    reading->format = format_of_file(&import->file);
    bool ok = arena_guard(reading->results, read_guarded, reading, import->error);
    for (const struct holding *holding = import->holdings; holding; holding = holding->next)
        holding->release(holding->held);
    file_close(&import->file);
    return ok;
}

struct errand {
    struct reading reading;
    bool (*read)(struct import *import, void *context);
    void *context;
};

static bool run_errand(struct reading *reading)
{
    const struct errand *errand = (const struct errand *)reading;
    return errand->read(&reading->import, errand->context);
}

bool import_read(const char *path, bool (*read)(struct import *import, void *context),
                 void *context, struct error *error)
{
    struct errand errand = {
        {{.error = error}, run_errand, &errand.reading.import.arena}, read, context};
    bool ok = read_file(&errand.reading, path);
    arena_free(&errand.reading.import.arena);
    return ok;
}

/* ---- Signatures ------------------------------------------------------------------------------ */

static bool list_signatures(struct reading *reading)
{
    static const char *const usual[] = {"serving_default"};
    if (!reading->format->list_signatures) {
        reading->signatures = (struct signature_list){COUNT_OF(usual), usual};
        return true;
    }
    return reading->format->list_signatures(&reading->import, &reading->signatures) &&
           (reading->signatures.count > 0 ||
            error_fail(reading->import.error, ERROR_INVALID, "the model has no signature"));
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

static bool copy_signatures(struct reading *reading)
{
    if (!list_signatures(reading))
        return false;
    struct signature_list *list = &reading->signatures;
    const char **names = arena_new(reading->results, const char *, list->count);
    for (int i = 0; i < list->count; i++)
        names[i] = arena_printf(reading->results, "%s", list->names[i]);
    list->names = names;
    list->infos = list->infos ? copy_infos(reading->results, list) : NULL;
    return true;
}

bool model_signatures(const char *path, struct arena *arena, struct signature_list *list,
                      struct error *error)
{
    struct reading reading = {{.error = error}, copy_signatures, arena};
    bool ok = read_file(&reading, path);
    arena_free(&reading.import.arena);
    *list = ok ? reading.signatures : (struct signature_list){0};
    return ok;
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

static const char *choose_signature(struct reading *reading)
{
    const char *wanted = reading->import.options->signature;
    if (!list_signatures(reading))
        return NULL;
    for (int i = 0; i < reading->signatures.count; i++)
        if (!wanted || strcmp(reading->signatures.names[i], wanted) == 0)
            return reading->signatures.names[i];
    error_set(reading->import.error, ERROR_INVALID, "the model has no signature '%s'", wanted);
    return NULL;
}

static bool build_graph(struct reading *reading)
{
    struct import *import = &reading->import;
    const char *signature = choose_signature(reading);
    if (!signature)
        return false;
    import->info->platform = reading->format->names.platform;
    import->info->inputs = arena_new(reading->results, struct port, 0);
    bool ok = reading->format->import(import, signature);
    return problems_report(import, &import->report->unsupported) && ok &&
           (import->info->output_count > 0 ||
            error_fail(import->error, ERROR_INVALID, "the model has no outputs"));
}

bool import_graph(const char *path, const struct model_options *options, struct graph *graph,
                  struct model_info *info, struct load_report *report, struct error *error)
{
    struct reading reading = {
        {.error = error, .options = options, .graph = graph, .info = info, .report = report},
        build_graph,
        graph->arena};
    bool ok = read_file(&reading, path);
    arena_free(&reading.import.arena);
    return ok;
}

/* ---- Single tensors -------------------------------------------------------------------------- */

struct tensor_reading {
    struct reading reading; /* first, so that either leads to the other */
    const char *name;
    struct tensor *tensor;
};

static bool copy_tensor(struct reading *reading)
{
    const struct tensor_reading *wanted = (const struct tensor_reading *)reading;
    struct import *import = &reading->import;
    if (!reading->format->read_tensor)
        return error_fail(import->error, ERROR_UNSUPPORTED, "%s is no file of weights",
                          import->file.path);
    import->graph = graph_create(&import->arena, (size_t)budget_limit().size_bytes);
    const struct value *value = reading->format->read_tensor(import, wanted->name);
    if (!value)
        return false;
    *wanted->tensor = (struct tensor){value->tensor.dtype, value->tensor.shape};
    return tensor_copy(wanted->tensor, &value->tensor, reading->results);
}

bool model_read_tensor(const char *path, const char *name, struct arena *arena,
                       struct tensor *tensor, struct error *error)
{
    struct tensor_reading wanted = {{{.error = error}, copy_tensor, arena}, name, tensor};
    struct import *import = &wanted.reading.import;
    bool ok = read_file(&wanted.reading, path);
    if (import->graph)
        graph_release(import->graph);
    arena_free(&import->arena);
    return ok;
}

/* ---- Surveys --------------------------------------------------------------------------------- */

struct survey {
    tensor_reader *read;
    void *context;
};

static bool run_survey(struct import *import, void *context)
{
    const struct survey *survey = context;
    const struct format *format = format_of_file(&import->file);
    return (!format->survey || format->survey(import)) &&
           survey->read(import->tensors, import->tensor_count, survey->context, import->error);
}

bool import_survey(const char *path, tensor_reader *read, void *context, struct error *error)
{
    return import_read(path, run_survey, &(struct survey){read, context}, error);
}
