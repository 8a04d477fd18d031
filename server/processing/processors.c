#include "server/processing/processor.h"

const struct processor *const PROCESSORS[] = {
#define PROCESSOR(name) &(name),
#include "server/processing/processors.def"
#undef PROCESSOR
};

const int PROCESSOR_COUNT = COUNT_OF(PROCESSORS);
