/* Who gives way when room is short. */
#include "server/transport/crowd.h"

#include <stdlib.h>

enum {
    /* The lag of one that has stalled. TCP moves a slow reader's bytes in bursts. */
    STALLED_IDLE_MS = 1000,
    STALLED_TRANSFER_MS = 2000,

    /* A newcomer waits this long for anyone, and then only for those who lag by half as much. */
    FIRST_WAIT_MS = 300,
    LONGEST_WAIT_MS = 3000,

    /* A flood of newcomers must not cost a look at every client for each of them. */
    SURVEY_LIFE_MS = 10,
    BATCH_SHARE = 256,
};

struct candidate {
    struct client *client;
    int64_t rank; /* the highest goes first */
};

void evict_one(struct crowd *crowd, struct client *client, enum cut cut)
{
    if (client->cut)
        return;
    crowd->staying_count--;
    crowd->seated_count -= client->has_seat;
    client_cut(client, cut);
}

static int64_t share_of(const struct client *client, enum resource resource)
{
    if (resource == RESOURCE_BYTES)
        return client->held_bytes;
    return !client->cut && client->has_seat == (resource == RESOURCE_SEATS);
}

/* Adds it to the survey. Returns its rank if it may be cut off, and otherwise -1. */
static int64_t assess(struct client *client, enum resource resource, struct survey *survey)
{
    int64_t share = share_of(client, resource);
    enum phase phase = client->phase;
    if (share == 0 || phase == PHASE_SERVED)
        return -1;
    /* A stranger has no claim to its socket, however fast it sends what nobody wants. */
    bool is_stranger = resource == RESOURCE_SOCKETS, is_leaving = client->cut;
    int64_t lag_ns = is_stranger ? max_i64(survey->taken_ns - client->since_ns, 0)
                                 : client_lag_ns(client, survey->taken_ns);
    int64_t limit_ms = phase == PHASE_IDLE ? STALLED_IDLE_MS : STALLED_TRANSFER_MS;
    bool is_stalled = is_stranger || is_leaving || lag_ns >= limit_ms * NS_PER_MS;
    survey->awaited += share;
    survey->lagging += is_stalled || lag_ns >= FIRST_WAIT_MS / 2 * NS_PER_MS ? share : 0;
    survey->stalled += is_stalled ? share : 0;
    survey->leaving += is_leaving ? share : 0;
    if (!is_stalled || is_leaving)
        return -1;
    return resource == RESOURCE_BYTES ? share : lag_ns;
}

static int compare_ranks(const void *a, const void *b)
{
    const struct candidate *left = a, *right = b;
    return (left->rank < right->rank) - (left->rank > right->rank);
}

static void evict_in_order(struct crowd *crowd, enum resource resource, int64_t amount,
                           struct candidate *candidates, int64_t count)
{
    struct survey *survey = &crowd->surveys[resource];
    qsort(candidates, count, sizeof *candidates, compare_ranks);
    for (int64_t i = 0; i < count && survey->leaving < amount; i++) {
        struct client *client = candidates[i].client;
        int64_t share = share_of(client, resource);
        bool is_excused =
            (client->has_seat || client->phase == PHASE_IDLE) && client_is_unheard(client);
        if (is_excused || client->phase == PHASE_SERVED) {
            survey->stalled -= share;
            continue;
        }
        survey->leaving += share;
        evict_one(crowd, client, resource == RESOURCE_BYTES ? CUT_FOR_MEMORY : CUT_FOR_CONNECTION);
    }
    /* A connection's place is free at once, so the next newcomer cannot count on it. */
    if (resource != RESOURCE_BYTES && survey->leaving > 0)
        survey->taken_ns = 0;
}

const struct survey *evict_for(struct crowd *crowd, enum resource resource, int64_t amount)
{
    struct survey *survey = &crowd->surveys[resource];
    int64_t now_ns = clock_now_ns(), count = 0;
    bool is_fresh = now_ns - survey->taken_ns < SURVEY_LIFE_MS * NS_PER_MS;
    if (is_fresh && (survey->stalled < amount || survey->leaving >= amount))
        return survey;
    *survey = (struct survey){.taken_ns = now_ns};
    struct candidate *candidates = malloc((crowd->staying_count + 1) * sizeof *candidates);
    if (!candidates)
        return survey;
    for (struct client *client = crowd->first; client; client = client->next) {
        int64_t rank = assess(client, resource, survey);
        if (rank >= 0)
            candidates[count++] = (struct candidate){client, rank};
    }
    if (survey->stalled >= amount)
        evict_in_order(crowd, resource, amount + count / BATCH_SHARE, candidates, count);
    free(candidates);
    return survey;
}

bool evict_is_likely(const struct survey *survey, int64_t amount, int64_t waited_ns)
{
    return waited_ns < LONGEST_WAIT_MS * NS_PER_MS &&
           amount <= (waited_ns < FIRST_WAIT_MS * NS_PER_MS ? survey->awaited : survey->lagging);
}
