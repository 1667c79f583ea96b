/* Growing strings. No printf: it is slow, and it follows the program's locale. */
#include "fortap.h"

#include <stdlib.h>
#include <string.h>

void fortap_text_bytes(fortap_text *text, const char *bytes, size_t length) {
  if (text->length + length >= text->capacity) {
    size_t capacity = 2 * (text->length + length) + 64;
    char *grown = realloc(text->bytes, capacity);
    if (!grown) {
      text->failed = true;
      return;
    }
    text->bytes = grown;
    text->capacity = capacity;
  }
  if (length) memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
  text->bytes[text->length] = '\0';
}

void fortap_text_add(fortap_text *text, const char *string) {
  fortap_text_bytes(text, string, strlen(string));
}

void fortap_text_integer(fortap_text *text, int64_t value) {
  char digits[20], *first = digits + sizeof digits;
  uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
  do *--first = (char)('0' + rest % 10);
  while (rest /= 10);
  if (value < 0) *--first = '-';
  fortap_text_bytes(text, first, (size_t)(digits + sizeof digits - first));
}

void fortap_text_hex(fortap_text *text, const void *bytes, size_t length) {
  static const char digits[] = "0123456789abcdef";
  for (const unsigned char *byte = bytes; length--; byte++)
    fortap_text_bytes(text, (char[]){digits[*byte >> 4], digits[*byte & 15]}, 2);
}

/* Each byte becomes the code point of the same number, so any encoding survives. */
void fortap_text_json(fortap_text *text, fortap_string string) {
  size_t plain = 0;
  fortap_text_add(text, "\"");
  for (size_t i = 0; i < string.length; i++) {
    unsigned char byte = (unsigned char)string.bytes[i];
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\') continue;
    fortap_text_bytes(text, string.bytes + plain, i - plain);
    fortap_text_add(text, "\\u00");
    fortap_text_hex(text, &byte, 1);
    plain = i + 1;
  }
  fortap_text_bytes(text, string.bytes + plain, string.length - plain);
  fortap_text_add(text, "\"");
}

void fortap_text_number(fortap_text *text, const char *before, int64_t value) {
  fortap_text_add(text, before);
  fortap_text_integer(text, value);
}

void fortap_text_quoted(fortap_text *text, const char *before, fortap_string string) {
  fortap_text_add(text, before);
  fortap_text_json(text, string);
}

void fortap_text_list(fortap_text *text, const char *before, const int64_t *numbers, int count) {
  fortap_text_add(text, before);
  for (int i = 0; i < count; i++) fortap_text_number(text, i ? "," : "", numbers[i]);
  fortap_text_add(text, "]");
}

void fortap_text_cut(fortap_text *text, size_t length) {
  if (length < text->length) text->bytes[text->length = length] = '\0';
}

fortap_string fortap_string_of(const char *string) { return (fortap_string){string, strlen(string)}; }

bool fortap_string_is(fortap_string string, const char *other) {
  return strlen(other) == string.length && memcmp(string.bytes, other, string.length) == 0;
}

bool fortap_has_word(fortap_string words, const char *word) {
  size_t length = strlen(word);
  for (size_t at = 0; at + length <= words.length; at++)
    if (words.bytes[at] == *word && memcmp(words.bytes + at, word, length) == 0) return true;
  return false;
}

/* The eight digits of the trait `initial=`, or nothing. */
fortap_string fortap_initial_of(fortap_string traits) {
  const char *sign = traits.length ? memchr(traits.bytes, '=', traits.length) : NULL;
  return sign ? (fortap_string){sign + 1, 8} : (fortap_string){"", 0};
}

uint64_t fortap_string_key(fortap_string string) {
  uint64_t key = fortap_key(1, string.length);
  for (size_t at = 0; at < string.length; at += 8) {
    uint64_t word = 0;
    memcpy(&word, string.bytes + at, string.length - at < 8 ? string.length - at : 8);
    key = fortap_key(key, word);
  }
  return key;
}

/* A site's text is ";KEY=VALUE;...|", with the values percent-encoded. */
char *fortap_site_value(const char *text, const char *key) {
  while (*text != '|' && strncmp(text, key, strlen(key))) text++;
  if (*text != '|') text += strlen(key);
  size_t length = 0;
  while (text[length] != ';' && text[length] != '|') length++;
  char *value = calloc(length + 1, 1), *to = value;
  for (size_t i = 0; value && i < length; i += text[i] == '%' ? 3 : 1)
    *to++ = text[i] == '%' ? (char)strtol((char[]){text[i + 1], text[i + 2], 0}, NULL, 16) : text[i];
  return value;
}
