/* Reads the JSON of an index or of a Serialbox archive where it stands. The text ends in a
   null character, and nothing here reads past that, whatever comes before. */
#include "fortap.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static const char *after_blanks(const char *at) { return at + strspn(at, " \t\r\n"); }

static const char *string_end(const char *at) {
  for (at++; *(at += strcspn(at, "\"\\")) == '\\' && at[1];) at += 2;
  return *at == '"' ? at + 1 : NULL;
}

/* NULL if the value is cut off. */
const char *fortap_json_end(const char *at) {
  if (!at || *at == '"') return at ? string_end(at) : NULL;
  if (*at != '{' && *at != '[') {
    size_t length = strcspn(at, ",]} \t\r\n");
    return length ? at + length : NULL;
  }
  for (size_t depth = 0; at && *(at += strcspn(at, "\"{}[]"));) {
    if (*at == '"') at = string_end(at);
    else if (*at == '{' || *at == '[') depth++, at++;
    else if (at++, --depth == 0) return at;
  }
  return NULL;
}

bool fortap_json_next(fortap_json *items) {
  const char *at = items->value ? fortap_json_end(items->value) : items->at;
  if (!at) return false;
  at = after_blanks(at);
  if (items->value ? *at != ',' : *at != '{' && *at != '[') return false;
  at = after_blanks(at + 1);
  if (*items->at == '{') {
    if (*at != '"' || !(at = string_end(items->key = at)) || *(at = after_blanks(at)) != ':') return false;
    at = after_blanks(at + 1);
  }
  items->value = at;
  return *at && *at != ']' && *at != '}';
}

/* For a key that needs no escapes. */
const char *fortap_json_get(const char *object, const char *key) {
  size_t length = strlen(key);
  for (fortap_json items = {.at = object}; object && *object == '{' && fortap_json_next(&items);)
    if (strncmp(items.key + 1, key, length) == 0 && items.key[length + 1] == '"') return items.value;
  return NULL;
}

int64_t fortap_json_integer(const char *value, int64_t otherwise) {
  char *end = (char *)value;
  int64_t number = value ? strtoll(value, &end, 10) : 0;
  return end == value ? otherwise : number;
}

static char byte_in(const char *digits) { return (char)strtol((char[]){digits[0], digits[1], 0}, NULL, 16); }

/* Both formats escape only code points below 256, and mean one byte by each. */
fortap_string fortap_json_string(const char *value, fortap_text *buffer) {
  static const char escapes[] = "b\bf\fn\nr\rt\t";
  const char *end = value && *value == '"' ? string_end(value) : NULL;
  buffer->length = 0;
  fortap_text_add(buffer, "");
  for (const char *at = end ? value + 1 : NULL; end && at < end - 1; at++) {
    char byte = *at;
    if (byte == '\\' && at[1] == 'u' && at + 6 < end) {
      byte = byte_in(at + 4);
      at += 5;
    } else if (byte == '\\') {
      const char *known = strchr(escapes, byte = *++at);
      if (known && known[1]) byte = known[1];
    }
    fortap_text_bytes(buffer, &byte, 1);
  }
  return (fortap_string){buffer->bytes ? buffer->bytes : "", buffer->length};
}

static double decimal(const char *text) {
  static locale_t plain; /* the program's own may want a decimal comma */
  if (!plain) plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  locale_t before = uselocale(plain);
  double number = strtod(text, NULL);
  uselocale(before);
  return number;
}

static void read_bytes_of_real(fortap_string digits, fortap_value *value) {
  union {
    char bytes[8];
    float narrow;
    double wide;
  } real = {{0}};
  for (size_t i = 0; i < 8 && 2 * i + 1 < digits.length; i++) real.bytes[i] = byte_in(digits.bytes + 2 * i);
  value->type = digits.length == 8 ? FORTAP_REAL32 : FORTAP_REAL64;
  value->real = digits.length == 8 ? (double)real.narrow : real.wide;
}

/* Metadata as an index spells it, or as Serialbox does. False for a list. */
bool fortap_json_value(const char *json, fortap_value *value) {
  static fortap_text text;
  const char *real = fortap_json_get(json, "real"), *wide = fortap_json_get(json, "long");
  int64_t type = fortap_json_integer(fortap_json_get(json, "type_id"), 0);
  *value = (fortap_value){.type = wide || type == FORTAP_INT64 ? FORTAP_INT64 : FORTAP_INT32, .text = {"", 0}};
  if (real) {
    read_bytes_of_real(fortap_json_string(real, &text), value);
    return true;
  }
  json = wide ? wide : type ? fortap_json_get(json, "value") : json;
  if (!json || *json == '[' || *json == '{') return false;
  if (type == FORTAP_REAL32 || type == FORTAP_REAL64) {
    value->type = type == FORTAP_REAL32 ? FORTAP_REAL32 : FORTAP_REAL64;
    value->real = *json == 'n' ? __builtin_nan("") : decimal(json);
    if (type == FORTAP_REAL32) value->real = (double)(float)value->real;
  } else if (*json == '"') {
    value->type = FORTAP_STRING;
    value->text = fortap_json_string(json, &text);
  } else if (*json == 't' || *json == 'f') {
    value->type = FORTAP_BOOL;
    value->integer = *json == 't';
  } else {
    value->integer = fortap_json_integer(json, 0);
  }
  return true;
}
