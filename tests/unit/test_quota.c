/* The limits on CPUs and memory, in described cgroup trees. */
#include "engine/base/quota.h"

#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

/* `files` has a path and its contents in turn, and ends with NULL. */
static double read_from(double (*read)(const char *root), const char *const *files)
{
    char root[] = P_tmpdir "/inferd-cgroup-XXXXXX", path[PATH_MAX];
    assert_non_null(mkdtemp(root));
    for (; *files; files += 2) {
        snprintf(path, sizeof path, "%s/%s", root, files[0]);
        for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
            *slash = '\0';
            mkdir(path, 0700);
        }
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fputs(files[1], file);
        fclose(file);
    }
    double found = read(root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return found;
}

/* In MB, or 0 if the cgroup is not what binds. */
static double read_group_limit(const char *root)
{
    struct memory_bound bound = quota_read_memory(root);
    assert_in_range(bound.budget_bytes, bound.limit_bytes / 5, bound.limit_bytes - 1);
    return strstr(bound.source, "cgroup") ? (double)bound.limit_bytes / 0x1p20 : 0;
}

#define QUOTA_OF(...) read_from(quota_read_cpus, (const char *const[]){__VA_ARGS__, NULL})
#define MEMORY_OF(...) read_from(read_group_limit, (const char *const[]){__VA_ARGS__, NULL})

static void reads_the_tightest_memory_limit(void **state)
{
    (void)state;
    const char *self = "proc/self/cgroup", *own = "sys/fs/cgroup/pod/app/memory.max";
    assert_true(MEMORY_OF(self, "0::/pod/app\n", own, "536870912\n") == 512);
    assert_true(MEMORY_OF(self, "0::/pod/app\n", own, "max\n") == 0);
    assert_true(MEMORY_OF(self, "0::/pod/app\n", own, "536870912\n", "sys/fs/cgroup/pod/memory.max",
                          "268435456\n") == 256);
    assert_true(MEMORY_OF(self, "0::/pod/app\n", own, "max\n", "sys/fs/cgroup/pod/app/memory.high",
                          "33554432\n") == 32);

    const char *groups = "9:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/\n";
    const char *old = "sys/fs/cgroup/memory/memory.limit_in_bytes";
    assert_true(MEMORY_OF(self, groups, old, "536870912\n") == 512);
    assert_true(MEMORY_OF(self, groups, old, "9223372036854771712\n") == 0);
}

static void reads_the_tightest_quota_of_cgroup_v2(void **state)
{
    (void)state;
    assert_true(QUOTA_OF("proc/self/cgroup", "0::/\n", "sys/fs/cgroup/cpu.max", "50000 100000\n") ==
                0.5);
    assert_true(QUOTA_OF("proc/self/cgroup", "0::/\n", "sys/fs/cgroup/cpu.max", "max 100000\n") ==
                0);
    assert_true(QUOTA_OF("proc/self/cgroup", "0::/pod/app\n", "sys/fs/cgroup/pod/app/cpu.max",
                         "400000 100000\n", "sys/fs/cgroup/pod/cpu.max", "75000 50000\n") == 1.5);
    assert_true(QUOTA_OF("elsewhere", "") == 0);
}

static void reads_the_quota_of_cgroup_v1(void **state)
{
    (void)state;
    /* A container sees the host's name for its group, but has that group mounted at the top. */
    const char *groups = "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/\n";
    const char *quota = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us";
    const char *period = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us";
    assert_true(QUOTA_OF("proc/self/cgroup", groups, quota, "400000\n", period, "100000\n") == 4);
    assert_true(QUOTA_OF("proc/self/cgroup", groups, quota, "-1\n", period, "100000\n") == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_tightest_quota_of_cgroup_v2),
        cmocka_unit_test(reads_the_quota_of_cgroup_v1),
        cmocka_unit_test(reads_the_tightest_memory_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
