#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_open(struct file *file, const char *path, struct error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_fail(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM,
                          "cannot open %s: %s", path, strerror(errno));
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(fd);
        return error_fail(error, ERROR_INVALID, "%s is not a regular file", path);
    }
    *file = (struct file){fd, path, (size_t)status.st_size};
    return true;
}

bool file_read(const struct file *file, size_t offset, void *bytes, size_t size_bytes,
               struct error *error)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t n =
            pread(file->fd, (char *)bytes + done, size_bytes - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0 || errno != EINTR)
            return error_fail(error, ERROR_SYSTEM, "cannot read %s: %s", file->path,
                              n == 0 ? "it became shorter" : strerror(errno));
    }
    return true;
}

void file_close(struct file *file)
{
    close(file->fd);
    file->fd = -1;
}
