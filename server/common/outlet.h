/*
 * Where the log's lines leave the process. Standard error may be a pipe that nobody reads, and it
 * cannot be made non-blocking, as other processes share it. So a server writes from a thread.
 */
#ifndef INFERD_COMMON_OUTLET_H
#define INFERD_COMMON_OUTLET_H

#include "engine/engine.h"

/*
 * From now on a line never waits for a reader, and is dropped if too many are ahead of it. Once
 * they flow again, `report` is called on the outlet's thread with the number that were lost.
 */
bool outlet_start(void (*report)(int64_t line_count), struct error *error);

/* Urgent lines have room of their own. Any thread may call it, with or without outlet_start(). */
void outlet_write(struct span line, bool is_urgent);

/*
 * Waits for all lines to be written, but gives up on a reader that stalls. If it `insists` it never
 * does, and later lines wait too.
 */
void outlet_flush(bool insists);

int64_t outlet_dropped_count(void);

#endif
