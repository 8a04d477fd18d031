#include "server/processing/processor.h"

const struct processor *const PROCESSORS[] = {&IMAGE_PROCESSOR, &CLASSIFY_PROCESSOR};
