#include "server/commands/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const COMMANDS[] = {
    &SERVE_COMMAND, &TFSERVING_COMMAND, &TRITON_COMMAND, &PREDICT_COMMAND,
    &SCORE_COMMAND, &INSPECT_COMMAND,   &BENCH_COMMAND,  &TUNE_COMMAND,
    &PULL_COMMAND,  &DOCTOR_COMMAND,    &HEALTH_COMMAND,
};

static void print_usage(FILE *stream)
{
    fputs("Usage: inferd COMMAND [OPTION]...\nServe ONNX, TensorFlow and Hugging Face models over "
          "HTTP and gRPC.\n\nCommands:\n",
          stream);
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(stream, "  %-11s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    fputs("\n'inferd COMMAND --help' lists a command's options, and 'inferd --version' prints the\n"
          "version.\n",
          stream);
}

/* The names under which the program stands for another. */
static const struct command *find_by_link(const char *path)
{
    static const struct {
        const char *name;
        const struct command *command;
    } LINKS[] = {{"tensorflow_model_server", &TFSERVING_COMMAND},
                 {"tf_serving_entrypoint.sh", &TFSERVING_IMAGE_COMMAND},
                 {"tritonserver", &TRITON_COMMAND}};
    for (int i = 0; i < COUNT_OF(LINKS); i++)
        if (strcmp(basename(path), LINKS[i].name) == 0)
            return LINKS[i].command;
    return NULL;
}

static bool is_word(const char *word, const char *expected)
{
    return word && strcmp(word, expected) == 0;
}

static int print_version(void)
{
    puts("inferd " INFERD_VERSION);
    return EXIT_SUCCESS;
}

/* `words` ends with NULL, here and below. */
static int run(const struct command *command, char **words)
{
    for (char **word = words; command->peer && *word; word++)
        if (is_word(*word, "--version"))
            return print_version();
    return command_main(command, words);
}

static int run_words(char **words)
{
    if (!*words) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (is_word(*words, "--help") || is_word(*words, "-h")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (is_word(*words, "--version"))
        return print_version();
    if (find_by_link(*words))
        return run(find_by_link(*words), words + 1);
    const char *names[COUNT_OF(COMMANDS) + 1] = {0};
    for (int i = 0; i < COUNT_OF(COMMANDS); i++) {
        names[i] = COMMANDS[i]->name;
        if (is_word(*words, names[i]))
            return run(COMMANDS[i], words + 1);
    }
    fprintf(stderr, "inferd: unknown command %s; the nearest is %s\nTry 'inferd --help'.\n", *words,
            nearest_name(*words, names));
    return EXIT_USAGE;
}

/* The images' entry point. It takes what a container of ours is given, or one of either peer's. */
static int enter_image(char **words)
{
    bool has_flags = *words && strncmp(*words, "--", 2) == 0 && !is_word(*words, "--help");
    if (has_flags || (!*words && tfserving_has_variables()))
        return run(&TFSERVING_IMAGE_COMMAND, words);
    /* Whoever has moved the one port may have another server on the other. */
    const char *port = getenv("INFERD_PORT");
    if (!*words && (!port || strstr(port, "://") /* as Kubernetes sets it for a Service */))
        setenv("INFERD_GRPC_PORT", "8500", false);
    return run_words(*words ? words : (char *[]){"serve", "/models", NULL});
}

int main(int argc, char **argv)
{
    if (argc > 0 && find_by_link(argv[0]))
        return run(find_by_link(argv[0]), argv + 1);
    if (argc > 1 && is_word(argv[1], "entrypoint"))
        return enter_image(argv + 2);
    return run_words(argv + (argc > 0));
}
