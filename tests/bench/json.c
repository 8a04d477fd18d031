/*
 * Parses a 224x224x3 tensor of JSON, as Python writes one, with inferd's codec and with jansson in
 * turns. Prints the milliseconds of both for each of ROUNDS, once every element has come out exact.
 *
 *     json nested|flat ROUNDS
 */
#include "engine/base/clock.h"
#include "server/protocol/codec/tensor_reader.h"

#include <err.h>
#include <jansson.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 224, CHANNELS = 3, COUNT = SIDE * SIDE * CHANNELS };

static float expected[COUNT], parsed[COUNT];

/* Normalized pixels. As doubles, they have 16 or 17 digits. */
static void write_tensor(struct text *text, bool is_nested)
{
    uint32_t state = 1;
    text_puts(text, is_nested ? "[[[" : "[");
    for (int i = 0; i < COUNT; i++) {
        state = state * 1664525 + 1013904223;
        expected[i] = ((float)(state >> 8) * 0x1p-24f - 0.45f) / 0.225f;
        const char *separator = !is_nested || i % CHANNELS ? ", "
                                : i % (SIDE * CHANNELS)    ? "], ["
                                                           : "]], [[";
        text_printf(text, "%s%.17g", i ? separator : "", expected[i]);
    }
    text_puts(text, is_nested ? "]]]" : "]");
    if (text->failed)
        errx(1, "out of memory");
}

static double check(const char *parser, const void *elements, size_t size_bytes, int64_t start_ns)
{
    double took_ms = (double)(clock_now_ns() - start_ns) / 1e6;
    if (size_bytes != sizeof expected || memcmp(elements, expected, size_bytes) != 0)
        errx(1, "%s is not exact", parser);
    return took_ms;
}

static double time_inferd(const struct text *text)
{
    int64_t start_ns = clock_now_ns();
    struct arena arena = {0};
    struct error error;
    struct scanner scanner = scan_start((struct span){text->data, text->length}, 8, &arena, &error);
    struct tensor_reader reader = tensor_reader_start(DTYPE_F32, 1 << 30);
    if (!tensor_read(&reader, &scanner) || !scan_finish(&scanner))
        errx(1, "%s", error.message);
    double took_ms = check("inferd", reader.elements, reader.size_bytes, start_ns);
    tensor_reader_free(&reader);
    return took_ms;
}

static size_t flatten(const json_t *json, size_t count)
{
    if (json_is_number(json))
        parsed[count++] = (float)json_number_value(json);
    for (size_t i = 0; i < json_array_size(json); i++)
        count = flatten(json_array_get(json, i), count);
    return count;
}

static double time_jansson(const struct text *text)
{
    int64_t start_ns = clock_now_ns();
    json_t *json = json_loadb(text->data, text->length, 0, NULL);
    size_t count = flatten(json, 0);
    json_decref(json);
    double took_ms = check("jansson", parsed, count * sizeof(float), start_ns);
    malloc_trim(0); /* or the next allocation, which is ours, would sort out its freed nodes */
    return took_ms;
}

int main(int count, char **words)
{
    if (count != 3)
        errx(2, "usage: json nested|flat ROUNDS");
    struct text text = {0};
    write_tensor(&text, strcmp(words[1], "nested") == 0);
    for (long round = strtol(words[2], NULL, 10); round > 0; round--) {
        double ours_ms = time_inferd(&text);
        printf("%f %f\n", ours_ms, time_jansson(&text));
    }
    text_free(&text);
    return 0;
}
