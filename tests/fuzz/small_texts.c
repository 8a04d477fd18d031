/* The first byte picks a parser, and the rest is its input. NUL bytes part its words or files. */
#include "engine/base/quota.h"
#include "engine/base/topology.h"
#include "server/commands/flags.h"
#include "server/commands/score/output.h"
#include "server/commands/vet/checks.h"
#include "server/common/curl.h"
#include "server/tracing/tracer.h"
#include "tests/fuzz/service.h"

static void read_flags(struct span rest)
{
    enum { MAX_WORDS = 16 };
    static const struct command *const COMMANDS[] = {
        &SERVE_COMMAND, &TFSERVING_COMMAND, &TRITON_COMMAND, &PREDICT_COMMAND,
        &SCORE_COMMAND, &INSPECT_COMMAND,   &BENCH_COMMAND,  &TUNE_COMMAND,
        &PULL_COMMAND,  &DOCTOR_COMMAND,    &HEALTH_COMMAND};
    /* Some flags name a file to read, which must not be one of this machine's. */
    if (memchr(rest.data, '/', rest.size))
        return;
    struct invocation invocation = {0};
    struct span name = take_part(&rest);
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        invocation.command = span_is(name, COMMANDS[i]->name) ? COMMANDS[i] : invocation.command;
    char *words[MAX_WORDS + 1] = {0};
    for (int i = 0; i < MAX_WORDS && rest.size; i++)
        words[i] = (char *)take_part(&rest).data;
    struct error error = {0};
    REQUIRE(freopen("/dev/null", "we", stdout)); /* for --help */
    REQUIRE(!invocation.command || flags_read(&invocation, words, &(bool){0}, &error) ||
            error.message[0]);
    json_decref(invocation.settings.peer.model_keys);
    text_free(&invocation.warnings);
    arena_free(&invocation.arena);
}

static bool check_trace_settings(void *guarded)
{
    struct trace_settings trace;
    trace_settings_read(&trace, guarded);
    REQUIRE(trace.ratio >= 0 && trace.ratio <= 1 && trace.timeout_ms > 0 && trace.delay_ms > 0);
    REQUIRE(trace.batch_size > 0 && trace.batch_size <= trace.queue_size);
    for (int i = 0; i < trace.headers.count; i++)
        REQUIRE(!strpbrk(trace.headers.items[i].key, "\r\n") &&
                !strpbrk(trace.headers.items[i].value, "\r\n"));
    return true;
}

/* No tracer is started, so nothing is sent. */
static void read_otel_variables(struct span rest)
{
    static const char *const NAMES[] = {"OTEL_EXPORTER_OTLP_ENDPOINT",
                                        "OTEL_EXPORTER_OTLP_HEADERS",
                                        "OTEL_RESOURCE_ATTRIBUTES",
                                        "OTEL_TRACES_SAMPLER",
                                        "OTEL_TRACES_SAMPLER_ARG",
                                        "OTEL_BSP_MAX_QUEUE_SIZE",
                                        "OTEL_EXPORTER_OTLP_TIMEOUT",
                                        "OTEL_SERVICE_NAME",
                                        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
                                        "OTEL_EXPORTER_OTLP_PROTOCOL"};
    struct arena scratch = {0};
    struct error error = {0};
    REQUIRE(curl.free || curl_load("traces", &error));
    /* setenv() would keep every value for ever. */
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        REQUIRE(putenv(arena_printf(&scratch, "%s=%s", NAMES[i], take_part(&rest).data)) == 0);
    REQUIRE(!traces_are_wanted() || arena_guard(&scratch, check_trace_settings, &scratch, &error));
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        unsetenv(NAMES[i]);
    arena_free(&scratch);
}

static void read_checks(struct span text)
{
    struct error error = {0};
    struct servable *servable =
        repository_acquire(service.repository, "f", VERSION_LATEST, NULL, &error);
    struct memory_file file = memory_file_of(text.data, text.size);
    REQUIRE(servable && (checks_run(&front, servable, file.path, &error) || error.message[0]));
    close(file.fd);
    servable_release(servable);
}

static void read_cores(struct span list)
{
    static struct topology *topology;
    struct error error = {0};
    topology = topology ?: topology_describe("package:2 numa:1 core:4 pu:2", "0-15", 0, &error);
    REQUIRE(topology);
    struct core_plan plan;
    if (topology_plan(topology, list.data, PIN_AUTO, &plan, &error))
        REQUIRE(plan.worker_count == CPU_COUNT(&plan.usable) && plan.worker_count > 0 &&
                plan.cores[plan.worker_count - 1] < 16);
    else
        REQUIRE(error.message[0]);
}

#define ROOT "cgroup-root"
#define GROUPS ROOT "/sys/fs/cgroup"

static void read_cgroups(struct span rest)
{
    static const char *const FOLDERS[] = {
        ROOT, ROOT "/proc", ROOT "/proc/self", ROOT "/sys", ROOT "/sys/fs", GROUPS, GROUPS "/cpu"};
    static const char *const FILES[] = {ROOT "/proc/self/cgroup", GROUPS "/cpu.max",
                                        GROUPS "/memory.max", GROUPS "/cpu/cpu.cfs_quota_us",
                                        GROUPS "/cpu/cpu.cfs_period_us"};
    if (strstr(rest.data, "..")) /* it would lead out of the root */
        return;
    for (int i = 0; i < COUNT_OF(FOLDERS); i++)
        mkdir(FOLDERS[i], 0700);
    for (int i = 0; i < COUNT_OF(FILES); i++) {
        unlink(FILES[i]);
        FILE *file = fopen(FILES[i], "we");
        REQUIRE(file && fputs(take_part(&rest).data, file) >= 0 && fclose(file) == 0);
    }
    struct memory_bound bound = quota_read_memory(ROOT);
    REQUIRE(quota_read_cpus(ROOT) >= 0);
    REQUIRE(bound.source && bound.budget_bytes >= 0 && bound.budget_bytes <= bound.limit_bytes);
}

/* Of what `score --resume` finds, it may take away only a last record that is not whole. */
static void resume(struct span earlier, bool is_csv)
{
    struct memory_file file = memory_file_of(earlier.data, earlier.size);
    struct output output = {fopen(file.path, "a+e"), file.path, is_csv, .is_resuming = true};
    struct error error = {0};
    bool ok = true;
    REQUIRE(output.file);
    while (ok && output.is_resuming)
        ok = output_pass(&output, "a", &(bool){0}, &error);
    size_t kept_bytes = lseek(file.fd, 0, SEEK_END);
    if (ok)
        REQUIRE((!kept_bytes || earlier.data[kept_bytes - 1] == '\n') &&
                (is_csv || !memchr(earlier.data + kept_bytes, '\n', earlier.size - kept_bytes)));
    else
        REQUIRE(error.message[0] && kept_bytes == earlier.size);
    output_close(&output);
    close(file.fd);
}

static void read_scores(struct span earlier)
{
    resume(earlier, false);
    resume(earlier, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    static void (*const PARSERS[])(struct span) = {read_flags, read_otel_variables, read_checks,
                                                   read_cores, read_cgroups,        read_scores};
    if (!size_bytes)
        return 0;
    log_configure(LOG_ERROR, LOG_TEXT);
    struct arena scratch = {0};
    struct span text = {arena_copy(&scratch, bytes + 1, size_bytes - 1), size_bytes - 1};
    PARSERS[*bytes % COUNT_OF(PARSERS)](text);
    arena_free(&scratch);
    return 0;
}
