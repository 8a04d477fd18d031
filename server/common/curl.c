#include "server/common/curl.h"

#include <dlfcn.h>

struct curl_functions curl;

bool curl_load(const char *user, struct error *error)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool ok = library;
#define FIND(name) ok = ok && (curl.name = dlsym(library, "curl_" #name))
    EACH_CURL_FUNCTION(FIND);
    return ok || error_fail(error, ERROR_SYSTEM, "%s need libcurl: %s", user, dlerror());
}
