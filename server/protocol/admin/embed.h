/* Puts a file of the source tree into the binary. The Makefile must list it for the object. */
#ifndef INFERD_PROTOCOL_ADMIN_EMBED_H
#define INFERD_PROTOCOL_ADMIN_EMBED_H

/* Defines `name` as the file's text, with a NUL byte after it. */
#define EMBED_FILE(name, path)                                        \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n" \
            ".byte 0\n"                                               \
            ".popsection");                                           \
    extern const char(name)[] __attribute__((visibility("hidden")))

#endif
