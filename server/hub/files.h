/* The names that Hugging Face gives to the files of a model, and to the folders of its cache. */
#ifndef INFERD_HUB_FILES_H
#define INFERD_HUB_FILES_H

#include "server/common/config.h"

#define CONFIG_FILE "config.json"
#define SAFETENSORS_FILE "model.safetensors"
#define PICKLE_FILE "pytorch_model.bin"
#define INDEX_SUFFIX ".index.json" /* makes either of those the name of a list of shards */
#define EXPORT_FOLDER "onnx"
#define MODULES_FILE "modules.json"
#define SENTENCE_LIMITS_FILE "sentence_bert_config.json"
#define SENTENCE_PROMPTS_FILE "config_sentence_transformers.json"
#define PREPROCESSOR_FILE "preprocessor_config.json"
#define PROCESSOR_FILE "processor_config.json" /* newer saves put the former's keys in here */

/* timm keeps the names of ImageNet's classes in its own code. This model's config has them too. */
#define IMAGENET_REPOSITORY "microsoft/resnet-50"
#define IMAGENET_COMMIT "34c2154c194f829b11125337b98c8f5f9965ff19"
enum { IMAGENET_CLASSES = 1000 };

/* What a file is for. Each is a bit, so that a folder's roles make a set. */
enum role {
    ROLE_VOCABULARY = 1 << 0,
    ROLE_EXTRA_TOKENS = 1 << 1,
    ROLE_TOKENIZER_SETTINGS = 1 << 2,
    ROLE_MODULES = 1 << 3,
    ROLE_LIMITS = 1 << 4,
    ROLE_PROMPTS = 1 << 5,
    ROLE_PIXELS = 1 << 6,

    ROLES_OF_TEXT = ROLE_PIXELS - 1,
    /* Without one of these a model still answers, but wrongly. */
    VITAL_ROLES = ROLE_TOKENIZER_SETTINGS | ROLE_MODULES | ROLE_LIMITS | ROLE_PROMPTS,
};

/* Beside config.json and the weights, these change a model's answers. It ends with NULL. */
extern const struct companion {
    const char *name;
    enum role role;
    const char *unless[2]; /* either of these, which come earlier, makes it needless */
} COMPANIONS[];

/* All that follow take a guarded arena. */

/* Whether a name from a stranger stays in the folder that it is joined to. */
bool hub_name_is_safe(const char *name);

/* The files that the modules of a sentence transformer read, relative to its folder. */
bool hub_list_module_files(const char *folder, struct arena *arena, struct string_list *names,
                           struct error *error);

/* Says that `what` is not loaded, and how to convert it. */
const char *hub_explain_pickle(const char *what, struct arena *arena);

/* ---- The cache: models--ORG--NAME/snapshots/COMMIT/FILE is a link into blobs/ ---------------- */

/* "models--ORG--NAME" for "ORG/NAME". */
const char *hub_entry_name(const char *repository, struct arena *arena);

/* The NAME that ends an entry's name, or NULL if it is not one's. */
const char *hub_entry_model(const char *entry_name);

/* The commit that a branch or tag of an entry stands for, or NULL. */
const char *hub_read_ref(const char *entry, const char *revision, struct arena *arena);
bool hub_is_hash(const char *string, size_t digits);
enum { COMMIT_DIGITS = 40 };

/* The real path of the entry of which a folder is a snapshot, or NULL. */
const char *hub_entry_of(const char *folder, struct arena *arena);

/* What a snapshot's commit has, by the list that huggingface_hub may have kept of it. */
enum listing { NO_LIST, LISTED, NOT_LISTED };
enum listing hub_look_up(const char *folder, const char *name, struct arena *arena);

/* For a snapshot of one of timm's own models, where its cache would have ImageNet's labels. */
const char *hub_imagenet_config(const char *folder, struct arena *arena);

#endif
