/* What the commands share: their table, opening a model, and printing a report. */
#ifndef INFERD_COMMANDS_COMMAND_H
#define INFERD_COMMANDS_COMMAND_H

#include "server/hub/hub.h"
#include "server/inference/service.h"

#include <unistd.h>

enum { EXIT_USAGE = 2 };

/* A parsed command line. It lives until the command returns. */
struct invocation {
    struct settings settings;
    struct string_list operands; /* the address of a model on the hub has become its folder */
    struct string_list set;      /* from --set */
    void *options;               /* the command's own struct, filled in from its table */
    struct arena arena;
    struct text warnings; /* about the command line: a line each, for when the log is set up */
    const struct command *command;
    vet_function
        *vet; /* given the service; with NULL, a version is loaded whatever its checks say */
};

struct command {
    const char *name;
    const char *operands; /* for --help: "MODEL INPUT..." */
    const char *summary;
    int min_operands, max_operands;

    /* The command's own flags, ending with a row that has no name. May be NULL. */
    const struct option_spec *options;
    size_t options_bytes;

    bool is_server;      /* takes every setting; the others log only warnings and errors */
    bool is_client;      /* runs no model, so it takes no settings */
    bool skips_vetting;  /* it looks into a model, and gives no answers */
    bool loads_no_model; /* so it takes no --set */

    const struct peer_command *peer; /* if it takes another server's flags */

    /* On failure the error is printed, and the exit code is 1. */
    bool (*run)(const struct invocation *invocation, struct error *error);
};

extern const struct command SERVE_COMMAND, PREDICT_COMMAND, SCORE_COMMAND, INSPECT_COMMAND,
    BENCH_COMMAND, TUNE_COMMAND, PULL_COMMAND, DOCTOR_COMMAND, HEALTH_COMMAND;

extern const struct command TFSERVING_COMMAND, TRITON_COMMAND;

/* As the first, with what the entry point of TensorFlow Serving's image puts before its flags. */
extern const struct command TFSERVING_IMAGE_COMMAND;
bool tfserving_has_variables(void); /* MODEL_NAME or MODEL_BASE_PATH */

/* What serve does, and those three. */
bool serve_models(const struct invocation *invocation, struct error *error);

/* Runs it on the words after its name, which end with NULL. Returns the exit code. */
int command_main(const struct command *command, char **words);

/* A handler that ends the program at once, with the status that a shell would give. */
static inline void exit_on_signal(int number)
{
    _exit(128 + number);
}

/* hub_pull(), which a signal ends at once. */
bool command_pull(const char *address, enum hub_freshness freshness, struct arena *arena,
                  const char **folder, struct error *error);

/* Starts `service` on the operands, and loads nothing yet. Stop it even after a failure. */
bool command_start_service(const struct invocation *invocation, struct service *service,
                           struct error *error);

/*
 * Starts `service` on the model that the first operand names, and returns a reference to it, or
 * NULL. Either way, call service_stop() once it has been released.
 */
struct servable *command_open_model(const struct invocation *invocation, struct service *service,
                                    struct error *error);

/* The same, for a command that needs a graph, and so cannot take a pipeline. */
struct servable *command_open_graph(const struct invocation *invocation, struct service *service,
                                    struct error *error);

/* As command_open_model(), but it leaves the load's findings in `report` and does not log them. */
struct servable *command_load_model(const struct invocation *invocation, struct service *service,
                                    struct load_report *report, struct error *error);

/* Prints a report and frees it. Control characters, which a terminal would obey, become '?'. */
bool command_print_text(struct text *text, struct error *error);

/* Prints a report, and drops the reference. NULL, from a build that failed, is an error. */
bool command_print_json(json_t *json, struct error *error);

#endif
