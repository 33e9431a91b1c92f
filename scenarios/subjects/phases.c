// Answers requests in three phases within one function: it makes a list of numbers, sorts it, and searches it.
// With `reuse`, all requests share one buffer. scenarios/regions.yaml names the lines on which the phases start.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { COUNT = 16384, SIZE = COUNT * sizeof(int) };

static int *new_buffer(void) {
    int *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) {
        perror("phases");
        exit(1);
    }
    return buffer;
}

static int rising(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static int answer(int *shared, int sought) {
    int *numbers = shared ? shared : new_buffer();
    for (int i = 0; i < COUNT; i++)
        numbers[i] = rand() % COUNT;
    qsort(numbers, COUNT, sizeof *numbers, rising);
    int is_found = bsearch(&sought, numbers, COUNT, sizeof *numbers, rising) != NULL;
    if (!shared) munmap(numbers, SIZE);
    return is_found;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: phases fresh|reuse REQUESTS\n", stderr);
        return 2;
    }
    int *shared = strcmp(argv[1], "reuse") == 0 ? new_buffer() : NULL, found = 0;
    for (int left = atoi(argv[2]); left > 0; left--) found += answer(shared, left);
    printf("%d found\n", found);
}
