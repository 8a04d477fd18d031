/* One message of gRPC. The input is a line with the method's path, and then the message. */
#include "server/protocol/codec/wire_json.h"
#include "server/protocol/tfserving/serving.pb-c.h"
#include "tests/fuzz/service.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
    const uint8_t *feed = memchr(bytes, '\n', size_bytes);
    if (!feed)
        return 0;
    char *path = strndup((const char *)bytes, feed - bytes);
    struct span message = {(const char *)feed + 1, bytes + size_bytes - feed - 1};
    struct request_head head = {"POST", path, (int64_t)message.size, .is_grpc = true};
    struct exchange *exchange = local_exchange(&front, &head, message);
    const struct reply *reply = exchange_reply(exchange);
    REQUIRE(reply->status != 500 && (reply->status == 200) == (reply->grpc_status == GRPC_OK));
    bool is_garbled = false;
    wire_find((struct wire){reply->body, &is_garbled}, 0);
    REQUIRE(!is_garbled);
    exchange_free(exchange);
    REQUIRE(budget_usage().accounts_bytes == 0);

    /* This service takes no orders, and so would not read one. */
    if (strstr(path, "Reload"))
        json_decref(wire_read_json((struct wire){message, &is_garbled},
                                   &tensorflow__serving__reload_config_request__descriptor));
    free(path);
    return 0;
}
