#include "server/commands/items.h"

#include "server/common/json/scanner.h"
#include "server/common/utf8.h"
#include "server/processing/image/image.h"
#include "server/processing/text/text.h"
#include "server/protocol/codec/writer.h"

#include <fnmatch.h>
#include <unistd.h>

/* All three protocols have "inputs", but each has forms of its own there. */
static enum item_kind kind_of_inputs(struct scanner scanner, bool takes_text)
{
    struct span key;
    bool is_list = scan_peek(&scanner) == '[';
    while (scan_peek(&scanner) == '[')
        scanner.at++;
    if (scan_peek(&scanner) == '"')
        return takes_text ? ITEM_TASK_BODY : ITEM_V1_BODY;
    if (scan_peek(&scanner) != '{' || !scan_object(&scanner, "an input") ||
        !scan_member(&scanner, &key) || span_is(key, "b64"))
        return ITEM_V1_BODY;
    bool names_text = span_starts(key, "text") || span_contains(key, "sentence");
    if (takes_text && names_text && (scan_peek(&scanner) == '"' || !span_starts(key, "text")))
        return ITEM_TASK_BODY;
    return is_list ? ITEM_V2_BODY : ITEM_V1_BODY;
}

static enum item_kind kind_of_body(struct span body, bool takes_text, int max_depth)
{
    struct arena arena = {0};
    struct error error = {ERROR_NONE};
    struct scanner scanner = scan_start(body, max_depth, &arena, &error);
    enum item_kind kind = ITEM_V1_BODY;
    bool has_inputs = false, has_parameters = false;
    struct span key;
    for (scan_object(&scanner, "the body");
         kind == ITEM_V1_BODY && scan_member(&scanner, &key) && !span_is(key, "instances");
         scan_skip(&scanner)) {
        has_parameters |= span_is(key, "parameters");
        has_inputs |= span_is(key, "inputs");
        if (span_is(key, "inputs"))
            kind = kind_of_inputs(scanner, takes_text);
    }
    arena_free(&arena);
    return kind == ITEM_V1_BODY && has_inputs && has_parameters ? ITEM_TASK_BODY : kind;
}

struct item item_of_file(const char *path, struct span contents, const struct pipeline *pipeline,
                         const struct settings *settings)
{
    bool takes_text = text_info_of(pipeline);
    struct span text = span_without_bom(contents);
    if (image_format_name(contents.data, contents.size) && !(takes_text && utf8_is_valid(text)))
        return (struct item){path, ITEM_IMAGE, contents};
    bool is_json = !fnmatch("*.json", path, FNM_CASEFOLD) ||
                   (span_starts(span_trim(text), "{") && fnmatch("*.txt", path, FNM_CASEFOLD));
    if (!takes_text || is_json)
        return (struct item){
            path, kind_of_body(contents, takes_text, (int)settings->max_json_depth), contents};
    /* What an editor leaves after the last word is no part of the text. */
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return (struct item){path, ITEM_TEXT, text};
}

bool item_is_named_as_image(const char *path)
{
    return !fnmatch("*.@(jpg|jpeg|jpe|jfif|png|webp|gif|bmp|tif|tiff|heic|heif|avif)", path,
                    FNM_EXTMATCH | FNM_CASEFOLD);
}

bool item_check(const struct item *item, struct error *error)
{
    return item->kind == ITEM_IMAGE || !item_is_named_as_image(item->name) ||
           error_fail(error, ERROR_INVALID, "it is named as an image, but %s",
                      item->bytes.size ? "does not start as one" : "is empty");
}

bool item_is_typed_text(const char *operand, const struct pipeline *pipeline)
{
    bool looks_like_file = !fnmatch("@(-|*.@(txt|md|json|jsonl|csv|png|jpg|jpeg|webp))", operand,
                                    FNM_EXTMATCH | FNM_CASEFOLD) ||
                           (strchr(operand, '/') && !strchr(operand, ' '));
    return text_info_of(pipeline) && !looks_like_file && access(operand, F_OK) != 0;
}

static bool write_text_item(const struct item *item, struct text *body, struct error *error)
{
    struct span given = item->bytes;
    if (item->is_exact) {
        write_text(body, given);
        return true;
    }
    if (memchr(given.data, '\0', given.size) || !utf8_is_valid(given))
        return error_fail(error, ERROR_INVALID, "the text is not UTF-8, or holds NUL bytes");
    struct text text = {0};
    for (const char *at = given.data; at < given.data + given.size; at++)
        text_append(&text, *at == '\r' ? "\n" : at, *at != '\r' || at[1] != '\n');
    write_text(body, (struct span){text_string(&text), text.length});
    body->failed |= text.failed;
    text_free(&text);
    return true;
}

bool item_write_body(const struct item *item, bool is_for_task, struct text *body,
                     struct error *error)
{
    text_puts(body, is_for_task ? "{\"inputs\":" : "{\"instances\":[");
    if (item->kind == ITEM_IMAGE) {
        text_puts(body, "{\"b64\":\"");
        base64_encode(item->bytes, body);
        text_puts(body, "\"}");
    } else if (!write_text_item(item, body, error)) {
        return false;
    }
    text_puts(body, is_for_task ? "}" : "]}");
    return !body->failed || error_no_memory(error);
}
