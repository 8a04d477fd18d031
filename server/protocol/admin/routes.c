#include "server/protocol/admin/admin.h"

static const struct route ROUTES[] = {
    {"GET", "/v2/health/live", ROUTE_PUBLIC, write_live},
    {"GET", "/v2/health/ready", ROUTE_PUBLIC, write_ready},
    {"GET", "/metrics", ROUTE_SERVER, write_metrics},
    {"GET", "/monitoring/prometheus/metrics", ROUTE_SERVER, write_metrics},
    {"GET", "/openapi.json", ROUTE_SERVER, write_openapi},
    {"GET", "/status.json", ROUTE_SERVER, write_status},
    {"GET", "/page/{name}", ROUTE_PUBLIC, write_page_file},
    {"GET", "/", ROUTE_PUBLIC, write_page},
    {0},
};

const struct protocol ADMIN_PROTOCOL = {ROUTES, .write_error = reply_write_error};
