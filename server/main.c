#include "server/commands/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const COMMANDS[] = {
    &SERVE_COMMAND, &PREDICT_COMMAND, &SCORE_COMMAND,  &INSPECT_COMMAND, &BENCH_COMMAND,
    &TUNE_COMMAND,  &PULL_COMMAND,    &DOCTOR_COMMAND, &HEALTH_COMMAND,
};

static void print_usage(FILE *stream)
{
    fputs("Usage: inferd COMMAND [OPTION]...\nServe ONNX and Hugging Face models over "
          "HTTP.\n\nCommands:\n",
          stream);
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(stream, "  %-9s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    fputs("\n'inferd COMMAND --help' lists a command's options, and 'inferd --version' prints the\n"
          "version.\n",
          stream);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("inferd " INFERD_VERSION);
        return EXIT_SUCCESS;
    }
    const char *names[COUNT_OF(COMMANDS) + 1] = {0};
    for (int i = 0; i < COUNT_OF(COMMANDS); i++) {
        names[i] = COMMANDS[i]->name;
        if (strcmp(argv[1], names[i]) == 0)
            return command_main(COMMANDS[i], argc - 2, argv + 2);
    }
    fprintf(stderr, "inferd: unknown command %s; the nearest is %s\nTry 'inferd --help'.\n",
            argv[1], nearest_name(argv[1], names));
    return EXIT_USAGE;
}
