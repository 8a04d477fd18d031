/* Recognizes what people take for a model's file. Each result ends the sentence "The file is". */
#ifndef INFERD_IMPORT_IMPOSTOR_H
#define INFERD_IMPORT_IMPOSTOR_H

#include "engine/base/file.h"

/* What a download left in place of the file, with advice; or NULL. Raw weights never match. */
const char *impostor_placeholder(const struct file *file);

/* The same, or else a format that cannot be loaded. Only for files that start with a header. */
const char *impostor_model(const struct file *file);

#endif
