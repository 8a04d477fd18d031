#include "engine/import/impostor.h"

#include "engine/base/numbers.h"

#include <string.h>

enum { HEAD_BYTES = 128, MAX_PLACEHOLDER_BYTES = 16 << 20 };

struct mark {
    size_t offset, length;
    const char *bytes, *meaning;
};

#define MARK(offset, bytes, meaning)              \
    {                                             \
        offset, sizeof(bytes) - 1, bytes, meaning \
    }

static const char WEB_PAGE[] =
    "a web page; download the file itself, from its \"raw\" or \"resolve\" address, and log in "
    "if the site asks for that";

/* Text, which is matched in any case and after any white space. */
static const struct mark PLACEHOLDERS[] = {
    MARK(0, "version https://git-lfs",
         "a Git LFS pointer; install Git LFS, and run 'git lfs install && git lfs pull' in the "
         "clone that it came from"),
    MARK(0, "/annex/objects/", "a git-annex pointer; run 'git annex get' on it"),
    MARK(0, "<!doctype html", WEB_PAGE),
    MARK(0, "<html>", WEB_PAGE),
    MARK(0, "<html ", WEB_PAGE),
    MARK(0, "<?xml ", "XML, such as the refusal of an object store; read it, and download again"),
};

#define EXPORT "; export the model to ONNX from the framework that made it"

static const struct mark FORMATS[] = {
    MARK(0, "PK\3\4",
         "a zip archive, or another format inside one; unpack it, or if it is a checkpoint of "
         "PyTorch, export the model to ONNX from there, or if of Keras, call model.export(path)"),
    MARK(0, "\x1f\x8b", "compressed with gzip; unpack it"),
    MARK(0, "\x80\2", "a Python pickle" EXPORT),
    MARK(0, "\x80\3", "a Python pickle" EXPORT),
    MARK(0, "\x80\4", "a Python pickle" EXPORT),
    MARK(0, "\x80\5", "a Python pickle" EXPORT),
    MARK(0, "\x89HDF",
         "in HDF5, as Keras saves; load it in Keras, call model.export(path), and serve that "
         "folder"),
    MARK(0, "GGUF", "in GGUF" EXPORT),
    MARK(4, "TFL3", "a TensorFlow Lite model" EXPORT),
    MARK(4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"),
    MARK(4, "\0\0\0\0{\"",
         "in safetensors, which holds weights and no graph; name it model.safetensors, and put "
         "the model's config.json beside it"),
    MARK(0, "{\"", "JSON, such as the refusal of a download; read it, and download again"),
    MARK(0, "\0\0\0\0\0\0\0\0", "blank at its start, as an unfinished copy is; copy it again"),
};

/* The length of what was read, which a NUL byte follows. Whoever reads on will report an error. */
static size_t read_head(const struct file *file, char head[HEAD_BYTES + 1])
{
    struct error unused;
    size_t length = file->size_bytes < HEAD_BYTES ? file->size_bytes : HEAD_BYTES;
    length = file_read(file, 0, head, length, &unused) ? length : 0;
    head[length] = '\0';
    return length;
}

const char *impostor_placeholder(const struct file *file)
{
    if (file->size_bytes == 0)
        return "empty; copy or download it again";
    if (file->size_bytes > MAX_PLACEHOLDER_BYTES)
        return NULL;
    char head[HEAD_BYTES + 1];
    read_head(file, head);
    const char *text = head + strspn(head, " \t\r\n\xEF\xBB\xBF");
    for (int i = 0; i < COUNT_OF(PLACEHOLDERS); i++)
        if (strncasecmp(text, PLACEHOLDERS[i].bytes, PLACEHOLDERS[i].length) == 0)
            return PLACEHOLDERS[i].meaning;
    return NULL;
}

const char *impostor_model(const struct file *file)
{
    char head[HEAD_BYTES + 1];
    size_t length = read_head(file, head);
    for (const struct mark *mark = FORMATS; mark < FORMATS + COUNT_OF(FORMATS); mark++)
        if (mark->offset + mark->length <= length &&
            memcmp(head + mark->offset, mark->bytes, mark->length) == 0)
            return mark->meaning;
    return impostor_placeholder(file);
}
