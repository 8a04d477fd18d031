#include "server/metrics/exposition.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

void exposition_family(struct text *text, const char *name, const char *type, const char *help)
{
    text_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void exposition_sample(struct text *text, const char *name, const char *labels, double value)
{
    text_printf(text, "%s%s%s%s %.15g\n", name, *labels ? "{" : "", labels, *labels ? "}" : "",
                value);
}

const char *exposition_labels(char labels[LABELS_BYTES], const char *model, int64_t version)
{
    char *end = labels + sprintf(labels, "model=\"");
    for (int i = 0; i < NAME_MAX && model[i]; i++) {
        if (model[i] == '"' || model[i] == '\\' || model[i] == '\n')
            *end++ = '\\';
        *end++ = model[i] == '\n' ? 'n' : model[i];
    }
    if (version < 0)
        sprintf(end, "\"");
    else
        sprintf(end, "\",version=\"%" PRId64 "\"", version);
    return labels;
}

void exposition_single(struct text *text, const char *name, const char *type, const char *help,
                       double value)
{
    exposition_family(text, name, type, help);
    exposition_sample(text, name, "", value);
}

static void write_entry_count(struct text *text, const char *name, const char *help,
                              const char *path, int own_entries)
{
    DIR *folder = opendir(path);
    if (!folder)
        return;
    int count = -own_entries;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    exposition_single(text, name, "gauge", help, count);
}

static void write_memory(struct text *text)
{
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return;
    char line[128], *rest;
    if (fgets(line, sizeof line, file)) {
        double page_bytes = (double)sysconf(_SC_PAGESIZE);
        exposition_single(text, "process_virtual_memory_bytes", "gauge",
                          "Size of the address space.", strtod(line, &rest) * page_bytes);
        exposition_single(text, "process_resident_memory_bytes", "gauge",
                          "Memory that is resident.", strtod(rest, NULL) * page_bytes);
    }
    fclose(file);
}

void exposition_process(struct text *text, double start_unix_s)
{
    exposition_family(text, "inferd_build_info", "gauge", "Always 1.");
    text_printf(text, "inferd_build_info{version=\"%s\",instruction_set=\"%s\"} 1\n",
                INFERD_VERSION, engine_instruction_set());
    exposition_single(text, "process_start_time_seconds", "gauge", "Start, since the Unix epoch.",
                      start_unix_s);
    exposition_single(text, "process_cpu_seconds_total", "counter", "User and system CPU time.",
                      (double)clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) / 1e9);
    write_memory(text);
    write_entry_count(text, "process_threads", "Threads.", "/proc/self/task", 0);
    write_entry_count(text, "process_open_fds", "Open file descriptors.", "/proc/self/fd", 1);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        exposition_single(text, "process_max_fds", "gauge", "Limit on open file descriptors.",
                          (double)limit.rlim_cur);
}
