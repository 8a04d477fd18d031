#include "server/commands/vet/difference.h"

#include "server/common/json/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_DEPTH = 64, MAX_PATH_BYTES = 200 };

struct number {
    double value;
    bool is_float;
    struct span text;
};

/* False, and it takes nothing, if something else is next. */
static bool take_number(struct scanner *scanner, struct number *number)
{
    scan_peek(scanner);
    const char *start = scanner->at;
    if (number_read(&scanner->at, scanner->end, DTYPE_F64, &number->value) == NUMBER_MALFORMED)
        return false;
    number->text = (struct span){start, scanner->at - start};
    number->is_float = strspn(start, "-0123456789") < number->text.size;
    return true;
}

static double largest_in(struct scanner *scanner)
{
    struct number number;
    struct span key;
    double largest = 0;
    if (scan_peek(scanner) == '[') {
        for (scan_array(scanner, "a list"); scan_item(scanner);)
            largest = fmax(largest, largest_in(scanner));
    } else if (scan_peek(scanner) == '{') {
        for (scan_object(scanner, "an object"); scan_member(scanner, &key);)
            largest = fmax(largest, largest_in(scanner));
    } else if (take_number(scanner, &number)) {
        largest = number.is_float && isfinite(number.value) ? fabs(number.value) : 0;
    } else {
        scan_skip(scanner);
    }
    return largest;
}

double json_largest_float(struct span json)
{
    struct arena arena = {0};
    struct error error;
    struct scanner scanner = scan_start(json, MAX_DEPTH, &arena, &error);
    double largest = largest_in(&scanner);
    arena_free(&arena);
    return largest;
}

/* ---- Comparing ------------------------------------------------------------------------------- */

/* Where a value lies: under a key of its parent, or else at an index. */
struct place {
    const struct place *parent;
    struct span key;
    int64_t index;
};

static char *write_place(const struct place *place, char path[MAX_PATH_BYTES])
{
    *path = '\0';
    if (!place)
        return path;
    size_t length = strlen(write_place(place->parent, path));
    if (place->key.data)
        snprintf(path + length, MAX_PATH_BYTES - length, "%s%.*s", length ? "." : "",
                 SPAN_QUOTE(place->key));
    else
        snprintf(path + length, MAX_PATH_BYTES - length, "[%" PRId64 "]", place->index);
    return path;
}

#define fail_at(scanner, place, format, ...)                                            \
    (scan_ok(scanner) && error_fail((scanner)->error, ERROR_WRONG_ANSWER, "%s " format, \
                                    write_place(place, (char[MAX_PATH_BYTES]){0}), __VA_ARGS__))

static bool values_match(struct scanner *actual, struct scanner *recorded, double tolerance,
                         const struct place *place);

static bool numbers_match(const struct number *actual, const struct number *recorded,
                          double tolerance)
{
    double gap = fabs(actual->value - recorded->value);
    if (!isfinite(gap))
        return actual->value == recorded->value || (isnan(actual->value) && isnan(recorded->value));
    if (actual->is_float)
        return gap <= tolerance * fmax(1, fabs(recorded->value));
    /* A double cannot tell two large integers apart. */
    if (fabs(actual->value) >= 0x1p53 && !recorded->is_float && tolerance < 1)
        return span_equal(actual->text, recorded->text);
    return gap <= tolerance;
}

static int64_t count_rest(struct scanner *list)
{
    int64_t count = 1;
    for (scan_skip(list); scan_item(list); scan_skip(list))
        count++;
    return count;
}

static bool lists_match(struct scanner *actual, struct scanner *recorded, double tolerance,
                        const struct place *place)
{
    scan_array(actual, "a list");
    scan_array(recorded, "a list");
    for (struct place item = {place};; item.index++) {
        bool has_actual = scan_item(actual), has_recorded = scan_item(recorded);
        if (has_actual != has_recorded)
            return fail_at(actual, place, "has %" PRId64 " items, and %" PRId64 " were recorded",
                           item.index + (has_actual ? count_rest(actual) : 0),
                           item.index + (has_recorded ? count_rest(recorded) : 0));
        if (!has_actual || !values_match(actual, recorded, tolerance, &item))
            return scan_ok(actual);
    }
}

/* Leaves `object` at the value. */
static bool find_key(struct scanner *object, struct span wanted)
{
    struct span key;
    for (scan_object(object, "an object"); scan_member(object, &key); scan_skip(object))
        if (span_equal(key, wanted))
            return true;
    return false;
}

static bool objects_match(struct scanner *actual, struct scanner *recorded, double tolerance,
                          const struct place *place)
{
    const struct scanner actual_start = *actual, recorded_start = *recorded;
    struct place member = {place};
    for (scan_object(recorded, "an object"); scan_member(recorded, &member.key);) {
        struct scanner twin = actual_start;
        if (!find_key(&twin, member.key))
            return fail_at(actual, &member, "%s", "was recorded, and is not in the reply");
        values_match(&twin, recorded, tolerance, &member);
    }
    for (scan_object(actual, "an object"); scan_member(actual, &member.key); scan_skip(actual)) {
        struct scanner twin = recorded_start;
        if (!find_key(&twin, member.key))
            return fail_at(actual, &member, "%s", "is in the reply, and was not recorded");
    }
    return scan_ok(actual);
}

static struct span skip_value(struct scanner *scanner)
{
    const char *start = scanner->at;
    scan_skip(scanner);
    return (struct span){start, scanner->at - start};
}

static bool values_match(struct scanner *actual, struct scanner *recorded, double tolerance,
                         const struct place *place)
{
    char kind = scan_peek(actual);
    bool is_alike = scan_peek(recorded) == kind;
    if (is_alike && (kind == '[' || kind == '{'))
        return (kind == '[' ? lists_match : objects_match)(actual, recorded, tolerance, place);
    struct scanner a = *actual, b = *recorded;
    struct span texts[] = {skip_value(actual), skip_value(recorded)}, strings[2];
    struct number numbers[2];
    if (is_alike && kind == '"')
        is_alike = scan_string(&a, "a text", &strings[0]) &&
                   scan_string(&b, "a text", &strings[1]) && span_equal(strings[0], strings[1]);
    else if (take_number(&a, &numbers[0]) && take_number(&b, &numbers[1]))
        return numbers_match(&numbers[0], &numbers[1], tolerance) ||
               fail_at(actual, place, "is %.*s, and %.*s was recorded; the tolerance is %.2g",
                       SPAN_QUOTE(texts[0]), SPAN_QUOTE(texts[1]), tolerance);
    else
        is_alike = span_equal(texts[0], texts[1]);
    return is_alike || fail_at(actual, place, "is %.*s, and %.*s was recorded",
                               SPAN_QUOTE(texts[0]), SPAN_QUOTE(texts[1]));
}

bool json_matches(struct span actual, struct span recorded, double tolerance, struct error *error)
{
    struct arena arena = {0};
    struct scanner a = scan_start(actual, MAX_DEPTH, &arena, error);
    struct scanner b = scan_start(recorded, MAX_DEPTH, &arena, error);
    bool ok = values_match(&a, &b, tolerance, NULL);
    arena_free(&arena);
    return ok;
}
