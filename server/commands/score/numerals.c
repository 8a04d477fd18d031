#include "server/commands/score/numerals.h"

#include <stdio.h>
#include <unictype.h>
#include <unistr.h>

#define DIGITS "0123456789"
#define GAP '_' /* stands for any space or apostrophe between groups of digits */

/* The no-break spaces, the thin one, the apostrophe, and the minus sign. */
static const struct {
    const char *bytes;
    char plain;
} SIGNS[] = {{" ", GAP}, {"\xc2\xa0", GAP},     {"\xe2\x80\xaf", GAP}, {"\xe2\x80\x89", GAP},
             {"'", GAP}, {"\xe2\x80\x99", GAP}, {"\xe2\x88\x92", '-'}};

struct span cell_trim(struct span cell)
{
    const uint8_t *start = (const uint8_t *)cell.data, *end = start + cell.size;
    ucs4_t character;
    while (start < end && !isalnum(*start)) {
        int length = u8_mbtouc(&character, start, end - start);
        if (!uc_is_property_white_space(character))
            break;
        start += length;
    }
    while (start < end && !isalnum(end[-1])) {
        const uint8_t *last = u8_prev(&character, end, start);
        if (!last || !uc_is_property_white_space(character))
            break;
        end = last;
    }
    return (struct span){(const char *)start, end - start};
}

static bool read_word(struct span cell, struct numeral *numeral)
{
    static const char *const WORDS[][2] = {{"", NULL},
                                           {"na", NULL},
                                           {"n/a", NULL},
                                           {"#n/a", NULL},
                                           {"nan", NULL},
                                           {"null", NULL},
                                           {"none", NULL},
                                           {"true", "1"},
                                           {"false", "0"},
                                           {"inf", "Infinity"},
                                           {"-inf", "-Infinity"},
                                           {"infinity", "Infinity"},
                                           {"-infinity", "-Infinity"}};
    for (int i = 0; i < COUNT_OF(WORDS); i++) {
        if (span_is_any_case(cell, WORDS[i][0])) {
            numeral->kind = WORDS[i][1] ? NUMERAL_NUMBER : NUMERAL_MISSING;
            snprintf(numeral->json, sizeof numeral->json, "%s", WORDS[i][1] ?: "null");
            return true;
        }
    }
    return false;
}

/* In ASCII alone. False if it has what no number does. */
static bool simplify(struct span cell, char *plain)
{
    while (cell.size) {
        int i = cell.data[0] && strchr(DIGITS ".,+-eE", cell.data[0]) ? -1 : 0;
        while (i >= 0 && !span_starts(cell, SIGNS[i].bytes))
            if (++i == COUNT_OF(SIGNS))
                return false;
        *plain++ = *(i < 0 ? cell.data : &SIGNS[i].plain);
        cell = span_after(cell, i < 0 ? 1 : strlen(SIGNS[i].bytes));
    }
    *plain = '\0';
    return true;
}

/* Thousands, or India's lakhs, with one kind of mark between them. */
static bool is_grouped(const char *whole, size_t length)
{
    size_t at = strspn(whole, DIGITS), group = 0;
    if (at >= length)
        return true;
    if (at == 0 || at > 3 || *whole == '0')
        return false;
    for (char mark = whole[at]; at < length; at += 1 + group) {
        group = strspn(whole + at + 1, DIGITS);
        if (whole[at] != mark || group < 2 || group > 3)
            return false;
    }
    return group == 3;
}

static bool is_exponent(const char *text)
{
    if (*text != 'e' && *text != 'E')
        return !*text;
    text += 1 + (text[1] == '-' || text[1] == '+');
    return *text && !text[strspn(text, DIGITS)];
}

static char other_mark(char mark)
{
    return mark == '.' ? ',' : '.';
}

/* The length of the whole part. It sets the numeral's kind and mark. */
static size_t find_fraction(const char *digits, size_t length, char decimal_mark,
                            struct numeral *numeral)
{
    size_t at = length;
    while (at > 0 && !strchr(".,", digits[at - 1]))
        at--;
    numeral->kind = NUMERAL_NUMBER;
    if (at-- == 0)
        return length;
    numeral->mark = digits[at];
    bool is_grouping = memchr(digits, numeral->mark, at);
    if (!is_grouping && !digits[length] && is_grouped(digits, length)) {
        numeral->kind = decimal_mark ? NUMERAL_NUMBER : NUMERAL_AMBIGUOUS;
        is_grouping = decimal_mark && decimal_mark != numeral->mark;
    }
    if (is_grouping)
        numeral->mark = other_mark(numeral->mark);
    return is_grouping ? length : at;
}

struct numeral numeral_read(struct span cell, char decimal_mark)
{
    struct numeral numeral = {NUMERAL_NONE};
    char plain[MAX_NUMERAL_BYTES + 1] = "";
    cell = cell_trim(cell);
    if (cell.size == 0 || cell.size > MAX_NUMERAL_BYTES || !simplify(cell, plain)) {
        read_word(cell, &numeral);
        return numeral;
    }
    const char *digits = plain + (*plain == '-' || *plain == '+');
    size_t length = strspn(digits, DIGITS ".,_");
    size_t whole = find_fraction(digits, length, decimal_mark, &numeral);
    const char *fraction = digits + whole + (whole < length);
    size_t places = length - (size_t)(fraction - digits);
    if (whole + places == 0 || !is_grouped(digits, whole) || strspn(fraction, DIGITS) != places ||
        !is_exponent(digits + length))
        return (struct numeral){NUMERAL_NONE};

    char *out = stpcpy(numeral.json, *plain == '-' ? "-" : ""), *first = out;
    for (size_t i = 0; i < whole; i++)
        if (isdigit((unsigned char)digits[i]) && (out > first || digits[i] != '0'))
            *out++ = digits[i];
    out = stpcpy(stpcpy(out, out == first ? "0" : ""), places ? "." : "");
    memcpy(out, fraction, strlen(fraction) + 1);
    return numeral;
}
