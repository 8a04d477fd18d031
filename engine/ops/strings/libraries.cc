extern "C" {
#include "engine/ops/strings/libraries.h"
}

#include <cstdio>
#include <farmhash.h>
#include <memory>
#include <new>
#include <re2/re2.h>

struct regex : RE2 {
    using RE2::RE2;
};

struct regex *regex_compile(const char *pattern, bool prefers_longest, char *problem,
                            size_t problem_bytes)
{
    RE2::Options options;
    options.set_log_errors(false);
    options.set_longest_match(prefers_longest);
    try {
        auto compiled = std::make_unique<regex>(pattern, options);
        if (compiled->ok())
            return compiled.release();
        snprintf(problem, problem_bytes, "%s", compiled->error().c_str());
    } catch (const std::bad_alloc &) {
        snprintf(problem, problem_bytes, "out of memory");
    }
    return nullptr;
}

void regex_free(void *compiled)
{
    delete static_cast<regex *>(compiled);
}

int regex_group_count(const struct regex *compiled)
{
    return compiled->NumberOfCapturingGroups();
}

size_t regex_size_bytes(const struct regex *compiled)
{
    /* The program, its reverse, and the first states of their automata. */
    return 16384 + size_t{256} * compiled->ProgramSize();
}

static enum regex_result match(const struct regex *compiled, struct span text, size_t start,
                               RE2::Anchor anchor, struct span *groups, int group_count)
{
    re2::StringPiece whole(text.data ? text.data : "", text.size), found[REGEX_MAX_GROUPS];
    try {
        if (!compiled->Match(whole, start, text.size, anchor, found, group_count))
            return REGEX_NO_MATCH;
    } catch (const std::bad_alloc &) {
        return REGEX_NO_MEMORY;
    }
    for (int i = 0; i < group_count; i++)
        groups[i] = {text.data ? found[i].data() : nullptr, found[i].size()};
    return REGEX_MATCH;
}

enum regex_result regex_match_whole(const struct regex *compiled, struct span text)
{
    return match(compiled, text, 0, RE2::ANCHOR_BOTH, nullptr, 0);
}

enum regex_result regex_search(const struct regex *compiled, struct span text, size_t start,
                               struct span *groups, int group_count)
{
    return match(compiled, text, start, RE2::UNANCHORED, groups, group_count);
}

uint64_t farm_fingerprint(struct span bytes)
{
    return util::Fingerprint64(bytes.data, bytes.size);
}
