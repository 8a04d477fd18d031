#include "server/commands/vet/checks.h"

#include "server/commands/vet/difference.h"
#include "server/common/utf8.h"
#include "server/transport/local.h"

#include <math.h>

enum { MAX_FILE_BYTES = 256 << 20, MAX_DEPTH = 64 };

/* Two CPUs, or a CPU and a GPU, differ by a tenth of this at most. */
#define DEFAULT_TOLERANCE 1e-4

struct check {
    struct span request, reply;
    double tolerance; /* negative if it is not given */
};

static bool scan_body(struct scanner *scanner, const char *what, struct span *body)
{
    if (scan_peek(scanner) != '{')
        return scan_mismatch(scanner, what, "an object, as in the body of :predict");
    body->data = scanner->at;
    scan_skip(scanner);
    body->size = scanner->at - body->data;
    return scan_ok(scanner);
}

static bool scan_check(struct scanner *scanner, struct check *check)
{
    struct error *error = scanner->error;
    struct span key;
    *check = (struct check){.tolerance = -1};
    for (scan_object(scanner, "a check"); scan_member(scanner, &key);) {
        if (span_is(key, "request"))
            scan_body(scanner, "\"request\"", &check->request);
        else if (span_is(key, "reply"))
            scan_body(scanner, "\"reply\"", &check->reply);
        else if (!span_is(key, "tolerance"))
            error_set(error, ERROR_INVALID,
                      "unknown key \"%.*s\"; a check has \"request\", \"reply\" and perhaps "
                      "\"tolerance\"",
                      SPAN_QUOTE(key));
        else if (scan_number(scanner, "\"tolerance\"", &check->tolerance) && check->tolerance < 0)
            error_set(error, ERROR_INVALID, "\"tolerance\" must not be negative");
    }
    return scan_ok(scanner) &&
           ((check->request.data && check->reply.data) ||
            error_fail(error, ERROR_INVALID, "a check needs \"request\" and \"reply\""));
}

/* Where all the numbers are small, as the probabilities of many classes are, so is the default. */
static double tolerance_of(const struct check *check)
{
    return check->tolerance >= 0
               ? check->tolerance
               : DEFAULT_TOLERANCE * fmin(1, fmax(json_largest_float(check->reply), 1e-6));
}

static bool run_check(struct front *front, struct servable *servable, const struct check *check,
                      struct error *error)
{
    struct request_head head = {"POST", "/v1/models/checked:predict", (int64_t)check->request.size,
                                .servable = servable};
    struct exchange *exchange = local_exchange(front, &head, check->request);
    if (!exchange)
        return error_no_memory(error);
    const struct reply *reply = exchange_reply(exchange);
    bool ok = reply->error
                  ? error_fail(error, reply->status > 500 ? ERROR_BUSY : ERROR_WRONG_ANSWER,
                               "the request was refused: %s", reply->error)
                  : json_matches(reply->body, check->reply, tolerance_of(check), error);
    exchange_free(exchange);
    return ok;
}

static int count_lines(const char *from, const char *to)
{
    int count = 0;
    for (; (from = memchr(from, '\n', to - from)); from++)
        count++;
    return count;
}

/* A check may span lines, as it does when its request is pasted from a file. */
static bool run_all(struct front *front, struct servable *servable, const char *path,
                    struct span text, struct error *error)
{
    struct arena arena = {0};
    const char *at = text.data, *end = text.data + text.size;
    int count = 0;
    bool ok = true;
    for (int line = 1; ok; arena_free(&arena)) {
        const char *start = at + strspn(at, " \t\r\n");
        if (start >= end)
            break;
        line += count_lines(at, start);
        count++;
        struct scanner scanner =
            scan_start((struct span){start, end - start}, MAX_DEPTH, &arena, error);
        struct check check;
        if (!scan_check(&scanner, &check))
            ok = error_wrap(error, "%s:%d", path, line);
        else if (!run_check(front, servable, &check, error))
            ok = error_wrap(error, "%s:%d: check %d fails", path, line, count);
        line += count_lines(start, at = scanner.at);
    }
    return ok && (count > 0 || error_fail(error, ERROR_INVALID,
                                          "%s holds no check; delete it, or write some with "
                                          "'inferd predict --as-checks'",
                                          path));
}

bool checks_run(struct front *front, struct servable *servable, const char *path,
                struct error *error)
{
    struct text text = {0};
    bool ok = utf8_read_file(&text, path, MAX_FILE_BYTES, error) &&
              run_all(front, servable, path, (struct span){text_string(&text), text.length}, error);
    text_free(&text);
    return ok;
}

/* A line break in JSON is white space, or lies in base64, which needs none. */
static void write_flat(struct text *line, struct span json)
{
    json = span_without_bom(json);
    for (size_t i = 0; i < json.size; i++)
        text_append(line, &json.data[i], json.data[i] != '\n' && json.data[i] != '\r');
}

void checks_write(struct text *line, struct span request, struct span reply)
{
    text_puts(line, "{\"request\":");
    write_flat(line, request);
    text_puts(line, ",\"reply\":");
    write_flat(line, reply);
    text_puts(line, "}\n");
}
