/* TensorFlow's hashes. Each gives 64 bits as an INT64, which Bucket reads as unsigned. */
#include "engine/ops/common/walk.h"
#include "engine/ops/strings/libraries.h"
#include "engine/ops/strings/strings.h"

#include <highwayhash/c_bindings.h>

#define MURMUR_FACTOR UINT64_C(0xc6a4a7935bd1e995)

static uint64_t fold_down(uint64_t bits)
{
    return bits ^ bits >> 47;
}

static uint64_t scramble(uint64_t bits)
{
    return fold_down(bits * MURMUR_FACTOR) * MURMUR_FACTOR;
}

/* MurmurHash64A with TensorFlow's seed. Debian's library has only the third version. */
static uint64_t murmur(struct span bytes)
{
    uint64_t hash = UINT64_C(0xDECAFCAFFE) ^ bytes.size * MURMUR_FACTOR;
    for (size_t size; bytes.size > 0; bytes = span_after(bytes, size)) {
        uint64_t word = 0;
        memcpy(&word, bytes.data, size = min_i64(bytes.size, sizeof word));
        hash = (hash ^ (size == sizeof word ? scramble(word) : word)) * MURMUR_FACTOR;
    }
    return fold_down(fold_down(hash) * MURMUR_FACTOR);
}

enum { HASH_FARM, HASH_MURMUR, HASH_SIP };

struct hashing {
    int kind;
    const struct attr *key;
};

static bool hash(const struct call *call, const void *context, struct span x, void *y)
{
    (void)call;
    const struct hashing *hashing = context;
    *(uint64_t *)y = hashing->kind == HASH_FARM ? farm_fingerprint(x)
                     : hashing->kind == HASH_MURMUR
                         ? murmur(x)
                         : SipHashC((const uint64_t *)hashing->key->ints, x.data, x.size);
    return true;
}

static bool run_hash(const struct call *call)
{
    const struct node *node = call->node;
    return strings_map(call, hash,
                       &(struct hashing){attr_choice(node, "kind"), attr_find(node, "key")});
}

static bool import_hash(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    const struct attr *key = attr_find(node, "key");
    return attr_choice(node, "kind") != HASH_SIP || (key && key->count == 2) ||
           builder_fail(builder, "the key of its hash must be two numbers");
}

/* One hash of two, as the features of a cross are joined. */
static bool run_join(const struct call *call)
{
    const uint64_t *a = call->in[0]->data, *b = call->in[1]->data;
    uint64_t *y = call->out[0]->data;
    struct walk walk;
    walk_start_inputs(&walk, call, 4096);
    while (walk_next(&walk) && !team_is_cancelled(call->team)) {
        for (int64_t i = 0; i < walk.length; i++) {
            uint64_t bits = a[walk.at[0] + i * walk.step[0]] ^ MURMUR_FACTOR ^
                            scramble(b[walk.at[1] + i * walk.step[1]]);
            y[walk.position + i] = fold_down(scramble(bits));
        }
    }
    return true;
}

static bool run_bucket(const struct call *call)
{
    const uint64_t *x = call->in[0]->data, buckets = attr_int(call->node, "count");
    uint64_t *y = call->out[0]->data;
    for (int64_t i = 0, count = tensor_count(call->in[0]); i < count; i++)
        y[i] = x[i] % buckets;
    return true;
}

static bool import_bucket(struct builder *builder, struct node *node, struct value **results)
{
    (void)results;
    return expect_range(builder->error, "the number of buckets", attr_int(node, "count"), 1,
                        INT64_MAX);
}

const struct op hashes_ops[] = {
    {"Hash", "s -> l", .attributes = "kind:s=farm|murmur|sip key:I", .flags = MAPS,
     .import = import_hash, .run = run_hash},
    {"JoinHashes", "l l -> l", .flags = MAPS, .run = run_join},
    {"Bucket", "l -> l", .attributes = "count:i!", .flags = MAPS, .import = import_bucket,
     .run = run_bucket},
    {0},
};
