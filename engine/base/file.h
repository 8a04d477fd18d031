/* Regular files. They are read, never mapped: a mapped file that someone truncates is a SIGBUS. */
#ifndef INFERD_BASE_FILE_H
#define INFERD_BASE_FILE_H

#include "engine/base/error.h"

#include <stddef.h>

struct file {
    int fd;
    const char *path; /* borrowed */
    size_t size_bytes;
};

/* A missing file is an ERROR_NOT_FOUND. Every message names the path. */
bool file_open(struct file *file, const char *path, struct error *error);
bool file_read(const struct file *file, size_t offset, void *bytes, size_t size_bytes,
               struct error *error);
void file_close(struct file *file);

#endif
