#include "server/repository/lineup.h"

#include "server/common/utf8.h"

/* Where the version is, or would go. */
static int rank_of(const struct lineup *lineup, int64_t version)
{
    int low = 0, high = lineup->slot_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (lineup->slots[middle].version > version)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool lineup_put(struct lineup *lineup, const struct slot *slot)
{
    struct slot *place = (struct slot *)lineup_find(lineup, slot->version);
    struct servable *replaced = place ? place->servable : NULL;
    if (!place) {
        struct slot *slots =
            arena_grow(&lineup->arena, lineup->slots, lineup->slot_count, sizeof *slots);
        if (!slots)
            return false;
        lineup->slots = slots;
        place = &slots[lineup->slot_count++];
        for (; place > slots && place[-1].version < slot->version; place--)
            *place = place[-1];
    }
    lineup->served_count += (slot->servable != NULL) - (replaced != NULL);
    *place = *slot;
    utf8_repair(place->error.message);
    if (slot->servable)
        servable_retain(slot->servable);
    servable_release(replaced);
    return true;
}

const struct slot *lineup_find(const struct lineup *lineup, int64_t version)
{
    int i = rank_of(lineup, version);
    return i < lineup->slot_count && lineup->slots[i].version == version ? &lineup->slots[i] : NULL;
}

bool lineup_serves(const struct lineup *lineup, int64_t version)
{
    const struct slot *slot = lineup_find(lineup, version);
    return slot && slot->servable;
}

const struct slot *lineup_find_served(const struct lineup *lineup, int64_t version)
{
    for (int i = rank_of(lineup, version); lineup->served_count && i < lineup->slot_count; i++)
        if (lineup->slots[i].servable)
            return &lineup->slots[i];
    return NULL;
}

double lineup_share(const struct lineup *lineup, const struct slot *slot)
{
    return lineup->traffic.count ? traffic_share(&lineup->traffic, slot->version)
                                 : slot == lineup_find_served(lineup, INT64_MAX);
}

void lineup_free(struct lineup *lineup)
{
    for (int i = 0; i < lineup->slot_count; i++)
        servable_release(lineup->slots[i].servable);
    arena_free(&lineup->arena);
    *lineup = (struct lineup){0};
}
