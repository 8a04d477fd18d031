#include "server/common/variables.h"

#include "server/common/log.h"

#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "INFERD_"

/* The patterns are matched against NAME=VALUE. These are read by the engine and its modules. */
static const char OTHERS[] = "^" PREFIX "(ISA|EMULATE|GPU_MODULE|GPU_BAN|GPU_TIMEOUT_S|FAKE_GPU)=";

/* What Kubernetes sets in every pod beside a Service named inferd, or inferd-something. */
static const char OF_A_SERVICE[] =
    "^" PREFIX "([A-Z0-9_]+_)?(SERVICE_HOST=|SERVICE_PORT(_[A-Z0-9_]+)?=|"
    "PORT_[0-9]+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=|PORT=(tcp|udp|sctp)://)";

static const char OF_A_GUARD[] = "^[^=]*[_-](API|AUTH|TLS|SSL)?(KEYS?|TOKEN|BEARER|SECRET|PASSWORD|"
                                 "AUTH|TLS|SSL|HTTPS|CRT|CERTS?|"
                                 "CERTIFICATE)(FILE|PATH)?[_=-]";

static bool matches(const char *pattern, int flags, const char *entry)
{
    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB | flags) != 0)
        return false;
    bool found = regexec(&regex, entry, 0, NULL, 0) == 0;
    regfree(&regex);
    return found;
}

static void name_variable(const struct option_spec *setting, char name[MAX_VARIABLE_BYTES])
{
    snprintf(name, MAX_VARIABLE_BYTES, PREFIX "%s", setting->name);
    for (char *c = name; *c; c++)
        *c = (char)toupper((unsigned char)*c);
}

const char *variable_get(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *variable_read(const struct option_spec *setting, char name[MAX_VARIABLE_BYTES])
{
    name_variable(setting, name);
    const char *value = getenv(name);
    if (!value || (!*value && !setting->is_guard))
        return NULL;
    char entry[2 * MAX_VARIABLE_BYTES];
    snprintf(entry, sizeof entry, "%s=%s", name, value);
    return matches(OF_A_SERVICE, 0, entry) ? NULL : value;
}

/* A variable that nothing reads. Its value may be a secret, and is never shown. */
struct stray {
    char name[MAX_VARIABLE_BYTES], nearest[MAX_VARIABLE_BYTES];
    bool is_near_guard;
};

static bool find_stray(const char *entry, struct stray *stray)
{
    if (strncasecmp(entry, PREFIX, strlen(PREFIX)) != 0 || matches(OTHERS, 0, entry) ||
        matches(OF_A_SERVICE, 0, entry))
        return false;
    snprintf(stray->name, sizeof stray->name, "%.*s", (int)strcspn(entry, "="), entry);
    stray->is_near_guard = matches(OF_A_GUARD, REG_ICASE, entry);
    int least = INT32_MAX;
    for (const struct option_spec *setting = SETTINGS; setting->name; setting++) {
        char name[MAX_VARIABLE_BYTES];
        name_variable(setting, name);
        if (strcmp(name, stray->name) == 0)
            return false;
        int distance = edit_distance(stray->name, name);
        stray->is_near_guard |= setting->is_guard && is_near_name(stray->name, name);
        if (distance < least) {
            least = distance;
            memcpy(stray->nearest, name, sizeof name);
        }
    }
    return true;
}

bool variables_check_guards(struct error *error)
{
    struct stray stray;
    for (char **entry = environ; *entry; entry++)
        if (find_stray(*entry, &stray) && stray.is_near_guard)
            return error_fail(
                error, ERROR_INVALID,
                "%s is not a setting, and would protect nothing; unset it. Keys go in "
                "the file that " PREFIX "API_KEY_FILE names, and TLS needs " PREFIX
                "TLS_CERT_FILE and " PREFIX "TLS_KEY_FILE",
                stray.name);
    return true;
}

void variables_warn_of_unknown(void)
{
    struct stray stray;
    for (char **entry = environ; *entry; entry++)
        if (find_stray(*entry, &stray))
            log_printf(LOG_WARNING, "%s is not a setting, and is ignored; the nearest is %s",
                       stray.name, stray.nearest);
}
