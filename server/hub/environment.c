#include "server/hub/environment.h"

#include "server/common/utf8.h"
#include "server/common/variables.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TOKEN_BYTES = 4096, USUAL_TIMEOUT_S = 30 };

static const char SPACES[] = " \t\r\n";

static bool is_on(const char *value)
{
    return value && fnmatch("@(1|on|yes|true)", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* Compose and systemd leave a tilde as it is. Each of these accepts NULL, and passes it on. */
static const char *expand(const char *path, struct arena *arena)
{
    if (!path || strncmp(path, "~/", 2) != 0)
        return path;
    return variable_get("HOME") ? arena_printf(arena, "%s%s", variable_get("HOME"), path + 1)
                                : NULL;
}

static const char *join(const char *folder, const char *name, struct arena *arena)
{
    return folder ? arena_printf(arena, "%s/%s", folder, name) : NULL;
}

static const char *trim_slashes(const char *path, struct arena *arena)
{
    size_t length = path ? strlen(path) : 0;
    while (length > 0 && path[length - 1] == '/')
        length--;
    return path ? arena_copy(arena, path, length) : NULL;
}

bool hub_environment_read(struct hub_environment *environment, struct arena *arena,
                          struct error *error)
{
    const char *caches = variable_get("XDG_CACHE_HOME") ?: "~/.cache";
    const char *home =
        trim_slashes(variable_get("HF_HOME"), arena) ?: join(caches, "huggingface", arena);
    const char *cache = variable_get("HF_HUB_CACHE") ?: variable_get("HUGGINGFACE_HUB_CACHE");
    *environment = (struct hub_environment){
        .endpoint = trim_slashes(variable_get("HF_ENDPOINT"), arena) ?: "https://huggingface.co",
        .cache = expand(trim_slashes(cache, arena) ?: join(home, "hub", arena), arena),
        .token_path = expand(variable_get("HF_TOKEN_PATH") ?: join(home, "token", arena), arena),
        .certificates = variable_get("SSL_CERT_FILE"),
        .timeout_s = strtol(variable_get("HF_HUB_DOWNLOAD_TIMEOUT") ?: "", NULL, 10),
        .is_offline = is_on(variable_get("HF_HUB_OFFLINE") ?: variable_get("TRANSFORMERS_OFFLINE")),
        .hides_progress = is_on(variable_get("HF_HUB_DISABLE_PROGRESS_BARS")),
    };
    environment->timeout_s =
        environment->timeout_s > 0 ? min_i64(environment->timeout_s, 86400) : USUAL_TIMEOUT_S;
    return environment->cache ||
           error_fail(error, ERROR_INVALID,
                      "there is no HOME for a cache; set HF_HOME to a folder");
}

bool hub_read_authorization(const struct hub_environment *environment, struct arena *arena,
                            const char **line, struct error *error)
{
    const char *token = variable_get("HF_TOKEN") ?: variable_get("HUGGING_FACE_HUB_TOKEN");
    const char *source = token ? "HF_TOKEN" : environment->token_path;
    *line = NULL;
    if (is_on(variable_get("HF_HUB_DISABLE_IMPLICIT_TOKEN")) || !source ||
        (!token && access(source, F_OK) != 0))
        return true;
    if (!token) {
        char *copy = arena_new(arena, char, MAX_TOKEN_BYTES + 1);
        struct text file = {0};
        bool ok = utf8_read_file(&file, source, MAX_TOKEN_BYTES, error);
        token = memcpy(copy, text_string(&file), ok ? file.length : 0);
        text_free(&file);
        if (!ok)
            return false;
    }
    token += strspn(token, SPACES);
    int length = 0;
    while (isgraph((unsigned char)token[length]))
        length++;
    if (token[length + strspn(token + length, SPACES)])
        return error_fail(error, ERROR_INVALID, "%s must hold one token, and nothing else", source);
    *line = length ? arena_printf(arena, "Authorization: Bearer %.*s", length, token) : NULL;
    return true;
}
