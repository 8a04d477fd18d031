#include "engine/cuda/choices.h"

#include "engine/base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *library_name(enum library library)
{
    return library == LIBRARY_CUDNN ? "cudnn" : "cublas";
}

bool choices_ban(struct choices *choices, const char *list, struct error *error)
{
    for (int length; *(list += strspn(list, ", ")); list += length) {
        char name[8], digits[8];
        struct algorithm ban = {0};
        length = 0;
        if (sscanf(list, "%7[a-z]:%7[0-9]%n", name, digits, &length) == 2)
            for (int library = LIBRARY_CUDNN; library <= LIBRARY_CUBLAS; library++)
                if (strcmp(name, library_name(library)) == 0)
                    ban = (struct algorithm){library, (int32_t)strtol(digits, NULL, 10)};
        if (!ban.library || choices->ban_count == MAX_BANS)
            return error_fail(error, ERROR_INVALID,
                              "it must list up to %d engines, as in cudnn:5,cublas:66, but has "
                              "'%.40s'",
                              MAX_BANS, list);
        choices->bans[choices->ban_count++] = ban;
    }
    return true;
}

static void add(struct choices *choices, struct choice_ring *ring, const struct choice *choice)
{
    pthread_mutex_lock(&choices->lock);
    ring->items[ring->added++ % MAX_CHOICES] = *choice;
    pthread_mutex_unlock(&choices->lock);
}

void choices_add(struct choices *choices, const struct choice *choice)
{
    add(choices, &choices->chosen, choice);
}

void choices_drop(struct choices *choices, const struct choice *choice)
{
    add(choices, &choices->dropped, choice);
}

bool choices_allow(struct choices *choices, const struct choice *choice)
{
    const struct algorithm *algorithm = &choice->algorithm;
    bool is_allowed = true;
    for (int i = 0; i < choices->ban_count; i++)
        is_allowed &= choices->bans[i].library != algorithm->library ||
                      choices->bans[i].number != algorithm->number;
    pthread_mutex_lock(&choices->lock);
    for (int64_t i = 0; is_allowed && i < min_i64(choices->dropped.added, MAX_CHOICES); i++) {
        const struct choice *dropped = &choices->dropped.items[i];
        is_allowed = dropped->job_hash != choice->job_hash || dropped->form != choice->form ||
                     memcmp(&dropped->algorithm, algorithm, sizeof *algorithm) != 0;
    }
    pthread_mutex_unlock(&choices->lock);
    return is_allowed;
}

struct choice choices_recall(struct choices *choices, uint64_t job_hash, int64_t size)
{
    struct choice nearest = {0};
    double least_ratio = 2;
    pthread_mutex_lock(&choices->lock);
    for (int64_t i = 0; i < min_i64(choices->chosen.added, MAX_CHOICES); i++) {
        const struct choice *choice = &choices->chosen.items[i];
        if (choice->job_hash != job_hash)
            continue;
        double ratio = (double)max_i64(size, choice->size) / (double)min_i64(size, choice->size);
        if (ratio <= least_ratio) {
            least_ratio = ratio;
            nearest = *choice;
        }
    }
    pthread_mutex_unlock(&choices->lock);
    return nearest;
}
