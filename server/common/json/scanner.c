#include "server/common/json/scanner.h"

#include "server/common/json/number.h"

#include <unistr.h>

#include <math.h>

struct scanner scan_start(struct span json, int max_depth, struct arena *arena, struct error *error)
{
    json = span_without_bom(json);
    error->code = ERROR_NONE;
    if (span_starts(json, "\xff\xfe") || span_starts(json, "\xfe\xff"))
        error_set(error, ERROR_INVALID, "the body is UTF-16; save or send it as UTF-8");
    if (span_starts(json, "\x1f\x8b"))
        error_set(error, ERROR_INVALID, "the body is compressed; send Content-Encoding: gzip");
    return (struct scanner){
        json.data,      json.data,     json.data + json.size, .max_depth = max_depth,
        .arena = arena, .error = error};
}

/* The word or the one character that is next. */
static struct span next_token(const struct scanner *scanner)
{
    const char *at = scanner->at;
    while (at < scanner->end && at - scanner->at < 40 &&
           (isalnum((unsigned char)*at) || *at & 0x80 || (*at && strchr("+-._", *at))))
        at++;
    return (struct span){scanner->at, max_i64(at - scanner->at, 1)};
}

static bool fail_syntax(struct scanner *scanner, const char *expected)
{
    if (!scan_ok(scanner))
        return false;
    if (scanner->at == scanner->end)
        return error_fail(scanner->error, ERROR_INVALID,
                          "the JSON ends after %td bytes, where %s should follow",
                          scanner->end - scanner->start, expected);
    int64_t line = 1;
    const char *line_start = scanner->start;
    for (const char *feed; (feed = memchr(line_start, '\n', scanner->at - line_start)); line++)
        line_start = feed + 1;
    return error_fail(scanner->error, ERROR_INVALID,
                      "invalid JSON at line %jd, column %td: expected %s, but found `%.*s`",
                      (intmax_t)line, scanner->at - line_start + 1, expected,
                      SPAN_QUOTE(next_token(scanner)));
}

/* Moves past a number, a truth value or null, if one is next. */
static bool skip_literal(struct scanner *scanner)
{
    double element;
    return number_read(&scanner->at, scanner->end, DTYPE_F32, &element) != NUMBER_MALFORMED ||
           number_read(&scanner->at, scanner->end, DTYPE_BOOL, &element) != NUMBER_MALFORMED ||
           scan_null(scanner);
}

bool scan_mismatch(struct scanner *scanner, const char *what, const char *kind)
{
    if (!scan_ok(scanner))
        return false;
    char c = scan_peek(scanner);
    const char *name = c == '{' ? "an object" : c == '[' ? "a list" : c == '"' ? "a string" : NULL;
    struct scanner ahead = *scanner;
    if (!name && !skip_literal(&ahead))
        return fail_syntax(scanner, kind);
    struct span found = name ? span_of(name) : (struct span){scanner->at, ahead.at - scanner->at};
    return error_fail(scanner->error, ERROR_INVALID, "%s must be %s, but is %.*s", what, kind,
                      SPAN_QUOTE(found));
}

static inline bool take(struct scanner *scanner, char c)
{
    bool found = scan_ok(scanner) && scan_peek(scanner) == c;
    scanner->at += found;
    return found;
}

bool scan_finish(struct scanner *scanner)
{
    scan_peek(scanner);
    return scanner->at == scanner->end ? scan_ok(scanner) : fail_syntax(scanner, "nothing more");
}

static inline bool descend(struct scanner *scanner)
{
    scanner->just_opened = true;
    return ++scanner->depth <= scanner->max_depth ||
           error_fail(scanner->error, ERROR_LIMIT,
                      "the JSON is nested more than %d deep (--max-json-depth)",
                      scanner->max_depth);
}

bool scan_object(struct scanner *scanner, const char *what)
{
    return take(scanner, '{') ? descend(scanner) : scan_mismatch(scanner, what, "an object");
}

bool scan_array(struct scanner *scanner, const char *what)
{
    return take(scanner, '[') ? descend(scanner) : scan_mismatch(scanner, what, "a list");
}

static inline bool next_in(struct scanner *scanner, char closer, const char *expected)
{
    bool first = scanner->just_opened;
    scanner->just_opened = false;
    if (take(scanner, closer)) {
        scanner->depth--;
        return false;
    }
    return first ? scan_ok(scanner) : take(scanner, ',') || fail_syntax(scanner, expected);
}

bool scan_item(struct scanner *scanner)
{
    return next_in(scanner, ']', "`,` or `]`");
}

bool scan_member(struct scanner *scanner, struct span *key)
{
    if (!next_in(scanner, '}', "`,` or `}`"))
        return false;
    if (scan_peek(scanner) != '"')
        return fail_syntax(scanner, "a key in double quotes");
    return scan_string(scanner, "a key", key) &&
           (take(scanner, ':') || fail_syntax(scanner, "`:`"));
}

/* The code unit of a \uXXXX at `at`, or -1. */
static int32_t code_unit(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        if (!isxdigit((unsigned char)at[i]))
            return -1;
        unit = unit * 16 + (at[i] <= '9' ? at[i] - '0' : (at[i] | 0x20) - 'a' + 10);
    }
    return unit;
}

/* Reads the escape at the scanner into `out`. NULL if it is not one. */
static char *take_escape(struct scanner *scanner, char *out)
{
    static const char names[] = "\"\\/bfnrt", values[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, scanner->at[1], sizeof names - 1);
    if (name) {
        scanner->at += 2;
        *out = values[name - names];
        return out + 1;
    }
    int32_t point = code_unit(scanner->at, scanner->end);
    if (point < 0)
        return NULL;
    scanner->at += 6;
    int32_t low = code_unit(scanner->at, scanner->end);
    if (point >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10) {
        point = 0x10000 + (point % 1024 << 10) + low % 1024;
        scanner->at += 6;
    }
    /* Half of a pair becomes a byte that is not UTF-8, so whatever needs text refuses it. */
    *out = (char)0xff;
    return out + max_i64(u8_uctomb((uint8_t *)out, point, 4), 1);
}

static bool unescape(struct scanner *scanner, const char *close, struct span *string)
{
    char *copy = arena_alloc(scanner->arena, close - scanner->at, 1), *out = copy;
    if (!copy)
        return error_no_memory(scanner->error);
    while (scanner->at < close) {
        if (*scanner->at != '\\')
            *out++ = *scanner->at++;
        else if (!(out = take_escape(scanner, out)))
            return fail_syntax(scanner, "a valid escape");
    }
    *string = (struct span){copy, out - copy};
    return true;
}

static bool check_escapes(struct scanner *scanner, const char *close)
{
    char character[4];
    while ((scanner->at = memchr(scanner->at, '\\', close - scanner->at)))
        if (!take_escape(scanner, character))
            return fail_syntax(scanner, "a valid escape");
    return true;
}

static const char *closing_quote(const char *at, const char *end)
{
    for (; (at = memchr(at, '"', end - at)); at++) {
        const char *escapes = at;
        while (escapes[-1] == '\\') /* the opening quote stops this */
            escapes--;
        if ((at - escapes) % 2 == 0)
            return at;
    }
    return NULL;
}

bool scan_string(struct scanner *scanner, const char *what, struct span *string)
{
    if (!take(scanner, '"'))
        return scan_mismatch(scanner, what, "a string");
    const char *close = closing_quote(scanner->at, scanner->end);
    if (!close) {
        scanner->at = scanner->end;
        return fail_syntax(scanner, "a closing quote");
    }
    if (string)
        *string = (struct span){scanner->at, close - scanner->at};
    if (memchr(scanner->at, '\\', close - scanner->at) &&
        !(string ? unescape(scanner, close, string) : check_escapes(scanner, close)))
        return false;
    scanner->at = close + 1;
    return true;
}

static bool take_element(struct scanner *scanner, enum dtype dtype, void *element)
{
    scan_peek(scanner);
    return scan_ok(scanner) && number_read(&scanner->at, scanner->end, dtype, element) == NUMBER_OK;
}

bool scan_bool(struct scanner *scanner, const char *what, bool *value)
{
    return take_element(scanner, DTYPE_BOOL, value) ||
           scan_mismatch(scanner, what, "true or false");
}

bool scan_count(struct scanner *scanner, const char *what, int64_t *count)
{
    struct scanner ahead = *scanner;
    if (!take_element(&ahead, DTYPE_I64, count) || *count < 0)
        return scan_mismatch(scanner, what, "a whole number, 0 or more");
    *scanner = ahead;
    return true;
}

bool scan_number(struct scanner *scanner, const char *what, double *number)
{
    struct scanner ahead = *scanner;
    if (!take_element(&ahead, DTYPE_F64, number) || !isfinite(*number))
        return scan_mismatch(scanner, what, "a number");
    *scanner = ahead;
    return true;
}

bool scan_null(struct scanner *scanner)
{
    bool found = scan_peek(scanner) == 'n' &&
                 span_starts((struct span){scanner->at, scanner->end - scanner->at}, "null");
    scanner->at += found ? 4 : 0;
    return found;
}

bool scan_skip(struct scanner *scanner)
{
    struct span key;
    switch (scan_peek(scanner)) {
    case '"': return scan_string(scanner, "a value", NULL);
    case '{':
        for (scan_object(scanner, "a value"); scan_member(scanner, &key);)
            scan_skip(scanner);
        return scan_ok(scanner);
    case '[':
        for (scan_array(scanner, "a value"); scan_item(scanner);)
            scan_skip(scanner);
        return scan_ok(scanner);
    default: return skip_literal(scanner) ? scan_ok(scanner) : fail_syntax(scanner, "a value");
    }
}
