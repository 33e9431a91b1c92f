// A report plugin for runner: the comparisons that changed by at least `threshold` percent.

#include <math.h>

#include "json.h"

static const unsigned char template[] = {
#include "template.inc"
    0};

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

int main(void) {
    json request = json_read(stdin);
    json comparisons = json_get(json_get(request, "analysis"), "comparisons");
    if (!comparisons)
        fail("cannot read the request");

    json option = json_get(json_get(request, "options"), "threshold");
    double threshold = option ? json_number(option) : 0;
    if (isnan(threshold))
        fail("the option `threshold` takes a number");

    // The keys of `data` are the variables of template.j2.
    int compared = 0, rows = 0;
    printf("{\"version\": 1, \"data\": {\"rows\": [");
    for (json comparison = json_first(comparisons); comparison; comparison = json_next(comparison)) {
        // A rise from zero has no percentage.
        double change = json_number(json_get(comparison, "change"));
        bool is_large = isnan(change) || fabs(change) * 100 >= threshold;
        if (json_is_true(json_get(comparison, "significant")) && is_large) {
            if (rows++)
                printf(", ");
            json_print(comparison);
        }
        compared++;
    }
    printf("], \"compared\": %d}, \"template\": ", compared);
    json_print_text((const char *)template);
    printf("}\n");
    return 0;
}
