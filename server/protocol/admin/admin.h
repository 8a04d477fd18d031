/* What serves the operator rather than a model's clients: health, metrics and the status page. */
#ifndef INFERD_PROTOCOL_ADMIN_H
#define INFERD_PROTOCOL_ADMIN_H

#include "server/protocol/protocol.h"

handler write_live, write_ready, write_metrics, write_openapi;
handler write_page, write_page_file, write_status, write_reflection;

bool reflection_has_service(struct exchange *exchange, struct span name);

#endif
