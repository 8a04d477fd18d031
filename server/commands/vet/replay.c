#include "server/commands/vet/replay.h"

#include "server/common/log.h"
#include "server/transport/local.h"

enum { MAX_RECORDS = 1000, MAX_FILE_BYTES = 1 << 30 };
enum { LOG_REQUEST = 1 };

#define METHOD(name) "/tensorflow.serving.PredictionService/" name

/* By the field of a PredictionLog. */
static const char *const METHODS[] = {[2] = METHOD("Classify"),
                                      [3] = METHOD("Regress"),
                                      [4] = METHOD("MultiInference"),
                                      [6] = METHOD("Predict")};

/* So many bytes, which their checksum follows. */
static bool take_checked(struct span *rest, uint64_t size_bytes, struct span *bytes,
                         struct error *error)
{
    uint32_t stored;
    if (rest->size < sizeof stored || size_bytes > rest->size - sizeof stored)
        return error_fail(error, ERROR_INVALID, "it is cut off");
    *bytes = (struct span){rest->data, size_bytes};
    memcpy(&stored, rest->data + size_bytes, sizeof stored);
    *rest = span_after(*rest, size_bytes + sizeof stored);
    return stored == crc32c_masked(crc32c_extend(0, bytes->data, bytes->size)) ||
           error_fail(error, ERROR_INVALID,
                      "its checksum is wrong; the file must be a TFRecord file, not compressed");
}

bool replay_take(struct span *rest, struct logged_request *request, struct error *error)
{
    uint64_t size_bytes;
    struct span bytes;
    if (!take_checked(rest, sizeof size_bytes, &bytes, error))
        return false;
    memcpy(&size_bytes, bytes.data, sizeof size_bytes);
    if (!take_checked(rest, size_bytes, &bytes, error))
        return false;
    bool is_garbled = false;
    struct wire log = {bytes, &is_garbled};
    *request = (struct logged_request){0};
    for (struct wire_field field; wire_next(&log, &field);)
        for (int number = 0; number < COUNT_OF(METHODS); number++)
            if (field.key == WIRE_BYTES(number) && METHODS[number])
                *request = (struct logged_request){METHODS[number],
                                                   wire_string(field.content, LOG_REQUEST)};
    return (request->path && !is_garbled) ||
           error_fail(error, ERROR_INVALID,
                      "it is no PredictionLog of Predict, Classify, Regress or MultiInference");
}

static bool lacks_a_signature(const struct servable *servable)
{
    for (int i = 0; i < servable->signature_names.count; i++)
        if (servable->signatures[i].refusal)
            return true;
    return false;
}

/* A request for a signature that is not served is counted, and is no failure. */
static bool send_request(struct front *front, struct servable *servable,
                         const struct logged_request *request, int *skipped_count,
                         struct error *error)
{
    struct request_head head = {"POST", request->path, (int64_t)request->message.size,
                                .is_grpc = true, .servable = servable};
    struct exchange *exchange = local_exchange(front, &head, request->message);
    if (!exchange)
        return error_no_memory(error);
    const struct reply *reply = exchange_reply(exchange);
    bool is_skipped = reply->grpc_status == GRPC_UNIMPLEMENTED && lacks_a_signature(servable);
    *skipped_count += is_skipped;
    bool ok = !reply->error || is_skipped ||
              error_fail(error, reply->status > 500 ? ERROR_BUSY : ERROR_INVALID,
                         "the request was refused: %s", reply->error);
    exchange_free(exchange);
    return ok;
}

bool replay_run(struct front *front, struct servable *servable, const char *path,
                struct error *error)
{
    struct text file = {0};
    bool ok = text_read_file(&file, path, MAX_FILE_BYTES, error);
    struct span rest = {file.data, file.length};
    int skipped_count = 0;
    for (int record = 1; ok && rest.size > 0; record++) {
        struct logged_request request;
        if (record > MAX_RECORDS)
            ok = error_fail(error, ERROR_LIMIT, "%s has over %d records", path, MAX_RECORDS);
        else if (!replay_take(&rest, &request, error) ||
                 !send_request(front, servable, &request, &skipped_count, error))
            ok = error_wrap(error, "%s: record %d", path, record);
    }
    if (ok && skipped_count > 0)
        log_printf(LOG_WARNING, "%s: skipped %d of its records, whose signatures are not served",
                   path, skipped_count);
    text_free(&file);
    return ok;
}
