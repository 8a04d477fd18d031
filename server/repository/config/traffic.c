#include "server/repository/config/traffic.h"

#include "server/common/header.h"

#define GOLDEN_RATIO UINT64_C(0x9E3779B97F4A7C15) /* its fraction, times 2^64 */
#define MAX_WEIGHT 1e12

static struct share *find_share(const struct traffic *traffic, int64_t version)
{
    for (int i = 0; i < traffic->count; i++)
        if (traffic->shares[i].version == version)
            return &traffic->shares[i];
    return NULL;
}

static double total_weight(const struct traffic *traffic)
{
    double total = 0;
    for (int i = 0; i < traffic->count; i++)
        total += traffic->shares[i].weight;
    return total;
}

/* Two labels may stand for one version. */
static void add_share(struct traffic *traffic, struct share share)
{
    struct share *place = find_share(traffic, share.version);
    if (place) {
        place->weight += share.weight;
        return;
    }
    for (place = &traffic->shares[traffic->count++];
         place > traffic->shares && place[-1].version > share.version; place--)
        *place = place[-1];
    *place = share;
}

static bool read_share(struct config_value value, const char *key, struct config_value labels,
                       struct share *share, struct error *error)
{
    const json_t *label = config_get(labels, key).json;
    share->version = label ? json_integer_value(label) : header_count(span_of(key));
    if (share->version < 0)
        return config_fail(value, error,
                           "it is neither a version's number nor a key of \"version_labels\"");
    return config_number(value, &share->weight, error) &&
           ((share->weight >= 0 && share->weight <= MAX_WEIGHT) ||
            config_fail(value, error, "a share is a number from 0 up, such as 5 of 100"));
}

bool traffic_read(struct traffic *traffic, struct config_value block, struct config_value labels,
                  struct arena *arena, struct error *error)
{
    enum { MAX_SHARES = 1024 };
    size_t count = json_object_size(block.json);
    if (!config_object(block, NULL, error))
        return false;
    if (count > MAX_SHARES)
        return config_fail(block, error, "it may have %d shares at most", MAX_SHARES);
    if (!(traffic->shares = arena_new(arena, struct share, count)))
        return error_no_memory(error);
    const char *key;
    json_t *unused;
    json_object_foreach(block.json, key, unused) {
        struct share share = {0};
        if (!read_share(config_get(block, key), key, labels, &share, error))
            return false;
        add_share(traffic, share);
    }
    double total = total_weight(traffic);
    if (count > 0 && total == 0)
        return config_fail(block, error, "at least one share must be above 0");
    if (count == 1 && total != 1 && total != 100)
        return config_fail(block, error,
                           "a share of %g that stands alone would get every request; say where "
                           "the rest go, as in {\"stable\": 95, \"canary\": 5}",
                           total);
    return true;
}

bool traffic_names(const struct traffic *traffic, int64_t version)
{
    return find_share(traffic, version);
}

double traffic_share(const struct traffic *traffic, int64_t version)
{
    const struct share *share = find_share(traffic, version);
    return share && share->weight > 0 ? share->weight / total_weight(traffic) : 0;
}

int64_t traffic_at(const struct traffic *traffic, uint64_t point)
{
    double left = (double)point * 0x1p-64 * total_weight(traffic);
    int64_t version = traffic->shares->version;
    for (int i = 0; i < traffic->count && left >= 0; i++) {
        if (traffic->shares[i].weight > 0)
            version = traffic->shares[i].version;
        left -= traffic->shares[i].weight;
    }
    return version;
}

int64_t traffic_widest(const struct traffic *traffic)
{
    const struct share *widest = traffic->shares;
    for (int i = 1; i < traffic->count; i++)
        if (traffic->shares[i].weight > widest->weight)
            widest = &traffic->shares[i];
    return widest->version;
}

uint64_t traffic_point_of_key(const char *key)
{
    uint64_t point = 0;
    for (; *key; key++) {
        point = (point + (unsigned char)*key) * GOLDEN_RATIO;
        point = (point ^ point >> 32) * GOLDEN_RATIO;
        point ^= point >> 29;
    }
    return point;
}

uint64_t traffic_point_of_turn(uint64_t turn)
{
    return turn * GOLDEN_RATIO;
}
