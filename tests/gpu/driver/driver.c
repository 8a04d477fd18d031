/*
 * A libcuda.so.1 that only pretends to load kernels. With it the real cuDNN can finish the plans
 * that it compiles at run time. Whatever else is asked of the driver goes on to the toolkit's stub,
 * which this library links, and fails.
 */

#define SUCCEEDS(name, ...) \
    int name(__VA_ARGS__);  \
    int name(__VA_ARGS__)

static char handle;

SUCCEEDS(cuLibraryLoadData, void **library)
{
    *library = &handle;
    return 0;
}

SUCCEEDS(cuLibraryGetKernel, void **kernel)
{
    *kernel = &handle;
    return 0;
}

SUCCEEDS(cuLibraryUnload, void)
{
    return 0;
}

SUCCEEDS(cuKernelSetAttribute, void)
{
    return 0;
}
