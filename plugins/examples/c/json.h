// Enough JSON for a plugin. It reads values where they lie, and does not validate: a request is always well formed.

#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The first character of a value, or NULL for one that is not there. Every function but json_end takes NULL.
typedef const char *json;

static inline const char *json_skip_space(const char *at) { return at + strspn(at, " \t\r\n"); }

// Just past a value.
static inline const char *json_end(json at) {
    if (!strchr("\"[{", *at))
        return at + strcspn(at, ",]} \t\r\n");
    bool quoted = false;
    for (int depth = 0; *at;) {
        char c = *at++;
        if (c == '\\' && *at)
            at++;
        else if (c == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        if (!quoted && depth == 0)
            break;
    }
    return at;
}

// All of a stream, which stays in memory until the program ends.
static inline json json_read(FILE *stream) {
    static char *text;
    size_t room = 0;
    return getdelim(&text, &room, '\0', stream) < 0 ? NULL : json_skip_space(text);
}

// The first item of an array, or the first key of an object.
static inline json json_first(json value) {
    if (!value || (*value != '[' && *value != '{'))
        return NULL;
    json first = json_skip_space(value + 1);
    return strchr("]}", *first) ? NULL : first;
}

// What follows: an array's next item, a key's value, or the key after a value.
static inline json json_next(json value) {
    const char *after = value ? json_skip_space(json_end(value)) : "";
    return *after == ',' || *after == ':' ? json_skip_space(after + 1) : NULL;
}

// Whether a value is this string, as JSON spells it.
static inline bool json_is(json value, const char *text) {
    size_t length = strlen(text);
    return value && *value == '"' && !strncmp(value + 1, text, length) && value[length + 1] == '"';
}

static inline json json_get(json object, const char *name) {
    for (json key = json_first(object); key && *object == '{'; key = json_next(json_next(key)))
        if (json_is(key, name))
            return json_next(key);
    return NULL;
}

// NAN for anything but a number, such as the null of a figure that does not exist.
static inline double json_number(json value) {
    return value && (*value == '-' || (*value >= '0' && *value <= '9')) ? strtod(value, NULL) : NAN;
}

static inline bool json_is_true(json value) { return value && *value == 't'; }

// A string's text, for the caller to free, or NULL for any other value. A request uses \u only for control characters.
static inline char *json_text(json value) {
    char *text = value && *value == '"' ? malloc((size_t)(json_end(value) - value)) : NULL, *end = text;
    if (!text)
        return NULL;
    for (value++; *value != '"'; value++) {
        static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
        if (*value != '\\') {
            *end++ = *value;
        } else if (*++value == 'u') {
            *end++ = (char)strtol((char[]){value[3], value[4], 0}, NULL, 16);
            value += 4;
        } else {
            const char *letter = strchr(letters, *value);
            *end++ = letter ? controls[letter - letters] : *value;
        }
    }
    *end = 0;
    return text;
}

// Copies a value to standard output.
static inline void json_print(json value) {
    value = value ? value : "null";
    fwrite(value, 1, (size_t)(json_end(value) - value), stdout);
}

// Prints UTF-8 text as a string.
static inline void json_print_text(const char *text) {
    putchar('"');
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            printf("\\u%04x", *text);
        else
            putchar(*text);
    }
    putchar('"');
}
