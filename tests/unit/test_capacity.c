/* The number of network threads. */
#include "server/transport/capacity.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void threads_follow_the_cores_and_the_quota(void **state)
{
    (void)state;
    struct settings settings = {0};
    assert_int_equal(capacity_thread_count(&settings, 2, 0), 1);
    assert_int_equal(capacity_thread_count(&settings, 64, 0), 8);
    assert_int_equal(capacity_thread_count(&settings, 64, 0.1), 1);
    assert_int_equal(capacity_thread_count(&settings, 64, 8.5), 2);
    assert_int_equal(capacity_thread_count(&settings, 16, 100), 2);
    settings.http_threads = 3;
    assert_int_equal(capacity_thread_count(&settings, 64, 1), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_follow_the_cores_and_the_quota)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
