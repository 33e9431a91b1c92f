// A parser plugin for runner: lines such as `sort/1024: 1200 ns`.

#include "json.h"

static int results;

static void parse_line(char *line, int process) {
    char *colon = strrchr(line, ':'), *end;
    size_t length = strlen(line);
    if (!colon || length < 3 || strcmp(line + length - 3, " ns"))
        return;
    line[length - 3] = *colon = 0;
    double time = strtod(colon + 1, &end);
    if (end == colon + 1 || *end) {
        fprintf(stderr, "`%s` is not a number\n", json_skip_space(colon + 1));
        exit(1);
    }
    printf("%s{\"name\": ", results++ ? ", " : "");
    json_print_text(line);
    printf(", \"process\": %d, \"metrics\": {\"sec/op\": %.17g}}", process, time);
}

int main(void) {
    json files = json_get(json_read(stdin), "files");
    // The runner stores times as seconds, whatever unit they are given in.
    printf("{\"version\": 1, \"metrics\": {\"sec/op\": {\"unit\": \"ns\", \"better\": \"lower\"}}, \"results\": [");
    // Each file is the output of another process, and so a sample of its own.
    int process = 0;
    for (json file = json_first(files); file; file = json_next(file), process++) {
        char *text = json_text(json_get(file, "text"));
        for (char *line = text ? strtok(text, "\n") : NULL; line; line = strtok(NULL, "\n"))
            parse_line(line, process);
        free(text);
    }
    printf("]}\n");
    return 0;
}
