/* A text on its way to tokens: characters, each of which knows the bytes that it came from. */
#ifndef INFERD_PROCESSING_TEXT_TOKENIZER_LETTERS_H
#define INFERD_PROCESSING_TEXT_TOKENIZER_LETTERS_H

#include "engine/engine.h"

#include <unictype.h>
#include <unistr.h>

struct letter {
    uint32_t code;
    int32_t start, end;
};

/* Borrowed. */
struct letters {
    const struct letter *at;
    int64_t count;
};

static inline struct letters letters_part(struct letters letters, int64_t from, int64_t to)
{
    return (struct letters){letters.at + from, to - from};
}

static inline struct letters letters_after(struct letters letters, int64_t count)
{
    return letters_part(letters, count, letters.count);
}

/* A `struct text` serves as a growing list of them, since it is charged to the budget. */
static inline struct letters letters_in(const struct text *list)
{
    static const struct letter NONE;
    return (struct letters){list->length ? (const struct letter *)list->data : &NONE,
                            (int64_t)(list->length / sizeof(struct letter))};
}

static inline void letters_add(struct text *list, uint32_t code, struct letter origin)
{
    origin.code = code;
    text_append(list, &origin, sizeof origin);
}

static inline void letters_append(struct text *list, struct letters letters)
{
    text_append(list, letters.at, letters.count * sizeof *letters.at);
}

/* ---- Characters ------------------------------------------------------------------------------ */

/* Moves past the first character of a string that is not empty. What is not valid is U+FFFD. */
static inline uint32_t take_character(struct span *string)
{
    ucs4_t character = (uint8_t)*string->data;
    int length =
        character < 0x80 ? 1 : u8_mbtouc(&character, (const uint8_t *)string->data, string->size);
    *string = span_after(*string, length);
    return character;
}

static inline int character_bytes(uint32_t character)
{
    return 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
}

static inline void put_character(struct text *text, uint32_t character)
{
    uint8_t bytes[4];
    text_append(text, bytes, u8_uctomb(bytes, character, sizeof bytes));
}

/* Whether this byte of UTF-8 goes on with a character that an earlier one began. */
static inline bool is_trailing_byte(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* `categories` are libunistring's UC_CATEGORY_MASK_*. */
static inline bool is_of(uint32_t character, uint32_t categories)
{
    return uc_is_general_category_withtable(character, categories);
}

static inline bool is_space(uint32_t character)
{
    return character < 0x80 ? character == ' ' || (character >= '\t' && character <= '\r')
                            : uc_is_property_white_space(character);
}

static inline bool is_letter(uint32_t character)
{
    return character < 0x80 ? (character | 0x20) - 'a' < 26 : is_of(character, UC_CATEGORY_MASK_L);
}

static inline bool is_number(uint32_t character)
{
    return character < 0x80 ? character - '0' < 10 : is_of(character, UC_CATEGORY_MASK_N);
}

/* A regular expression's \w. */
static inline bool is_word_part(uint32_t character)
{
    return uc_is_property_alphabetic(character) || uc_is_property_join_control(character) ||
           is_of(character, UC_CATEGORY_MASK_M | UC_CATEGORY_MASK_Nd | UC_CATEGORY_MASK_Pc);
}

/* How many in a row, from `from` on, are of a kind. */
static inline int64_t letters_run(struct letters letters, int64_t from, bool (*is_kind)(uint32_t))
{
    int64_t end = from;
    while (end < letters.count && is_kind(letters.at[end].code))
        end++;
    return end - from;
}

/* The same, back from the end. */
static inline int64_t letters_last_run(struct letters letters, bool (*is_kind)(uint32_t))
{
    int64_t start = letters.count;
    while (start > 0 && is_kind(letters.at[start - 1].code))
        start--;
    return letters.count - start;
}

/* The character that stands for a byte in a byte-level vocabulary. */
static inline uint32_t byte_spelling(uint8_t byte)
{
    return byte <= ' '                  ? 0x100 + byte
           : byte >= 127 && byte <= 160 ? 0x100 + 33 + (byte - 127)
           : byte == 173                ? 0x100 + 67
                                        : byte;
}

#endif
