#include "server/commands/vet.h"

#include "server/commands/checks.h"
#include "server/repository/manifest.h"

static bool vet(void *service, struct servable *servable, const struct manifest *manifest,
                struct error *error)
{
    struct front front = {service, .is_local = true};
    const char *checks_path = manifest_checks_path(manifest);
    return !checks_path || checks_run(&front, servable, checks_path, error);
}

void vet_all_loads(struct service *service)
{
    repository_set_vet(service->repository, vet, service);
}
