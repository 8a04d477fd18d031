/* A SavedModel: saved_model.pb, with variables/ and assets/ beside it. */
#include "engine/import/tensorflow/bundle.h"
#include "engine/import/tensorflow/signatures.h"

#include "engine/base/protobuf.h"

#define WHAT "a SavedModel"

static bool is_for_serving(const Tf__MetaInfo *info, bool and_nothing_else)
{
    for (size_t i = 0; info && i < info->n_tags; i++)
        if (strcmp(info->tags[i], "serve") == 0)
            return !and_nothing_else || info->n_tags == 1;
    return false;
}

/* One that is also tagged "gpu" or "tpu" is taken only if there is no other. */
static const Tf__MetaGraph *find_meta_graph(struct import *import)
{
    const Tf__SavedModel *model = tf_unpack(import, &tf__saved_model__descriptor, WHAT);
    for (int strict = 1; model && strict >= 0; strict--)
        for (size_t i = 0; i < model->n_meta_graphs; i++)
            if (is_for_serving(model->meta_graphs[i]->info, strict) && model->meta_graphs[i]->graph)
                return model->meta_graphs[i];
    if (model)
        error_set(import->error, ERROR_INVALID,
                  "%s has no graph that is tagged \"serve\"; save the model with that tag, or if "
                  "this is a frozen graph, give it another name",
                  import->file.path);
    return NULL;
}

static const Tf__Collection *find_collection(Tf__CollectionEntry **entries, size_t count,
                                             const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(entries[i]->key, name) == 0)
            return entries[i]->value;
    return NULL;
}

/* Older files have their assets in a collection. */
static bool add_collected_assets(struct import *import, Tf__CollectionEntry **collections,
                                 size_t count, struct setup *setup)
{
    const Tf__Collection *collection = find_collection(collections, count, "saved_model_assets");
    if (setup->asset_count > 0 || !collection || !collection->messages)
        return true;
    setup->asset_count = collection->messages->n_items;
    setup->assets = arena_new(&import->arena, Tf__Asset *, setup->asset_count);
    for (size_t i = 0; i < setup->asset_count; i++) {
        ProtobufCBinaryData bytes = collection->messages->items[i]->value;
        setup->assets[i] = protobuf_unpack(&tf__asset__descriptor,
                                           (struct span){(const char *)bytes.data, bytes.len},
                                           &import->arena, import->error);
        if (!setup->assets[i])
            return error_wrap(import->error, "the record of an asset");
    }
    return true;
}

static const char *find_init_op(const Tf__MetaGraph *meta)
{
    static const char *const collections[] = {"saved_model_main_op", "legacy_init_op"};
    const Tf__Signature *signature = find_signature(meta, "__saved_model_init_op");
    if (signature && signature->n_outputs > 0 && signature->outputs[0]->value)
        return signature->outputs[0]->value->name;
    for (int i = 0; i < COUNT_OF(collections); i++) {
        const Tf__Collection *found =
            find_collection(meta->collections, meta->n_collections, collections[i]);
        if (found && found->nodes && found->nodes->n_names > 0)
            return found->nodes->names[0];
    }
    return "";
}

static bool import_saved_model(struct import *import, const char *name)
{
    const Tf__MetaGraph *meta = find_meta_graph(import);
    struct reader reader;
    if (!meta || !reader_start(&reader, import, meta->graph))
        return false;
    struct setup setup = {meta->saver ? meta->saver->restore_op : "", find_init_op(meta),
                          meta->assets, meta->n_assets};
    struct terminals terminals = signature_terminals(reader.arena, find_signature(meta, name));
    return add_collected_assets(import, meta->collections, meta->n_collections, &setup) &&
           run_setup(&reader, &setup) && run_graph(&reader, &terminals) &&
           (import->problems || import->options->looseness ||
            strcmp(name, default_signature(meta)) != 0 || bundle_verify_rest(&reader));
}

static bool list_saved_signatures(struct import *import, struct signature_list *list)
{
    const Tf__MetaGraph *meta = find_meta_graph(import);
    struct reader reader;
    return meta && reader_start(&reader, import, meta->graph) &&
           list_signatures(&reader, meta, list);
}

/* Checksums tell an unfinished copy, so no tensor need be looked at. */
static void note_file(struct import *import, const char *location)
{
    const char *path = import_external_path(import, location);
    if (path)
        import_note_tensor(import, (struct stored_tensor){"", .path = path, .is_apart = true});
}

static bool survey_saved_model(struct import *import)
{
    const Tf__Summary *summary = tf_unpack(import, &tf__summary__descriptor, WHAT);
    if (!summary)
        return false;
    note_file(import, INDEX_LOCATION);
    struct bundle_index index;
    if (index_read(import, &index))
        for (int shard = 0; shard < index.shard_count; shard++)
            note_file(import, shard_location(import, &index, shard));
    for (size_t i = 0; i < summary->n_meta_graphs; i++) {
        const Tf__MetaSummary *meta = summary->meta_graphs[i];
        struct setup setup = {.assets = meta->assets, meta->n_assets};
        if (!is_for_serving(meta->info, false) ||
            !add_collected_assets(import, meta->collections, meta->n_collections, &setup))
            continue;
        for (size_t k = 0; k < setup.asset_count; k++)
            note_file(import, arena_printf(&import->arena, "assets/%s", setup.assets[k]->filename));
    }
    return true;
}

const struct format saved_model_format = {{"tensorflow_savedmodel", NULL, "saved_model.pb"},
                                          import_saved_model,
                                          list_saved_signatures,
                                          survey_saved_model};
