/* The files of the status page. They need no key, as they say nothing of a server. */
#include "server/protocol/admin/admin.h"

#include "server/protocol/admin/embed.h"

#define PAGE "server/protocol/admin/page/"
EMBED_FILE(page_index, PAGE "index.html");
EMBED_FILE(page_icon, PAGE "icon.svg");
EMBED_FILE(page_style, PAGE "style.css");
EMBED_FILE(page_charts, PAGE "charts.js");
EMBED_FILE(page_client, PAGE "client.js");
EMBED_FILE(page_dom, PAGE "dom.js");
EMBED_FILE(page_main, PAGE "main.js");
EMBED_FILE(page_metrics, PAGE "metrics.js");
EMBED_FILE(page_models, PAGE "models.js");
EMBED_FILE(page_results, PAGE "results.js");
EMBED_FILE(page_tasks, PAGE "tasks.js");
EMBED_FILE(page_trial, PAGE "trial.js");
EMBED_FILE(page_versions, PAGE "versions.js");

#define SCRIPT "text/javascript; charset=utf-8"
static const struct page_file {
    const char *name, *type, *text;
} FILES[] = {
    {"icon.svg", "image/svg+xml", page_icon},
    {"style.css", "text/css; charset=utf-8", page_style},
    {"charts.js", SCRIPT, page_charts},
    {"client.js", SCRIPT, page_client},
    {"dom.js", SCRIPT, page_dom},
    {"main.js", SCRIPT, page_main},
    {"metrics.js", SCRIPT, page_metrics},
    {"models.js", SCRIPT, page_models},
    {"results.js", SCRIPT, page_results},
    {"tasks.js", SCRIPT, page_tasks},
    {"trial.js", SCRIPT, page_trial},
    {"versions.js", SCRIPT, page_versions},
};

/* Trusted types make the browser refuse to parse any string as HTML. */
static const char POLICY[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

static bool write_file(struct exchange *exchange, const char *type, const char *text)
{
    reply_add_header(exchange, "Content-Security-Policy", POLICY);
    reply_add_header(exchange, "X-Content-Type-Options", "nosniff");
    reply_add_header(exchange, "Cache-Control", "no-cache");
    exchange->content_type = type;
    text_puts(&exchange->out, text);
    return true;
}

bool write_page(struct exchange *exchange)
{
    return write_file(exchange, "text/html; charset=utf-8", page_index);
}

bool write_page_file(struct exchange *exchange)
{
    for (const struct page_file *file = FILES; file < FILES + COUNT_OF(FILES); file++)
        if (span_is(exchange->target.name, file->name))
            return write_file(exchange, file->type, file->text);
    return error_fail(&exchange->error, ERROR_NOT_FOUND, "the status page has no file '%.*s'",
                      SPAN_QUOTE(exchange->target.name));
}
