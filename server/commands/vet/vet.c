#include "server/commands/vet/vet.h"

#include "server/commands/vet/checks.h"
#include "server/commands/vet/replay.h"
#include "server/repository/scan/manifest.h"

bool vet_version(void *service, struct servable *servable, const struct manifest *manifest,
                 struct error *error)
{
    struct front front = {service, .is_local = true};
    const char *checks_path = manifest_checks_path(manifest);
    const char *warm_up_path = part_path(&manifest->parts[OWN_WARM_UP]);
    return (!warm_up_path || front.service->settings->peer.skips_warmup ||
            replay_run(&front, servable, warm_up_path, error)) &&
           (!checks_path || checks_run(&front, servable, checks_path, error));
}
