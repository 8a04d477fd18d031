/* The scheduler's sorted list, under random changes, and as it grows. */
#include "server/scheduler/order.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { ITEMS = 20000 };

static struct item {
    int key, arrival;
    bool is_listed;
    struct link link;
} items[ITEMS];

static int64_t comparisons;

static bool is_less(const struct link *a, const struct link *b)
{
    comparisons++;
    return link_owner(a, struct item, link)->key < link_owner(b, struct item, link)->key;
}

static void check(const struct order *order, int count)
{
    const struct link *last = NULL;
    for (const struct link *link = order->first; link; last = link, link = link->next, count--) {
        const struct item *item = link_owner(link, struct item, link),
                          *before = link_owner(last, struct item, link);
        assert_true(item->is_listed && link->previous == last);
        assert_true(!before || before->key < item->key ||
                    (before->key == item->key && before->arrival < item->arrival));
    }
    assert_ptr_equal(order->last, last);
    assert_int_equal(count, 0);
}

static void keeps_equal_keys_in_the_order_of_their_arrival(void **state)
{
    (void)state;
    struct order order = {0};
    unsigned seed = 1;
    for (int step = 0, count = 0; step < 5000; step++) {
        struct item *item = &items[rand_r(&seed) % 100];
        if (item->is_listed) {
            order_remove(&order, &item->link);
        } else {
            *item = (struct item){rand_r(&seed) % 20, step};
            order_insert(&order, &item->link, is_less);
        }
        item->is_listed = !item->is_listed;
        check(&order, count += item->is_listed ? 1 : -1);
    }
}

static int64_t count_comparisons(int count, int period)
{
    struct order order = {0};
    comparisons = 0;
    for (int i = 0; i < count; i++) {
        items[i] = (struct item){-(i % period), i, true};
        order_insert(&order, &items[i].link, is_less);
    }
    check(&order, count);
    return comparisons;
}

static void ten_times_the_members_cost_under_twenty_times_the_comparisons(void **state)
{
    (void)state;
    const int periods[] = {1, 2, 100, ITEMS};
    for (size_t i = 0; i < sizeof periods / sizeof *periods; i++)
        assert_true(count_comparisons(ITEMS, periods[i]) <
                    20 * count_comparisons(ITEMS / 10, periods[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_equal_keys_in_the_order_of_their_arrival),
        cmocka_unit_test(ten_times_the_members_cost_under_twenty_times_the_comparisons),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
