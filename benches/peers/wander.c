/* Works for as many seconds as its argument says, and is hardly ever in the same stack twice, as a compiler is. */
#include <stdlib.h>
#include <time.h>

typedef void step(int depth);

static step *const steps[8];
static volatile unsigned long sink;

#define STEP(name, number)                                          \
	static void name(int depth)                                 \
	{                                                           \
		if (depth > 0)                                      \
			steps[rand() % 8](depth - 1);               \
		else                                                \
			for (int i = 0; i < 20000; i++)             \
				sink += number;                     \
		sink++;                                             \
	}

STEP(scan, 1) STEP(parse, 2) STEP(resolve, 3) STEP(check, 4) STEP(lower, 5) STEP(fold, 6) STEP(allocate, 7) STEP(emit, 8)

static step *const steps[8] = { scan, parse, resolve, check, lower, fold, allocate, emit };

int main(int argc, char **argv)
{
	long seconds = argc > 1 ? atol(argv[1]) : 0;

	while (clock() < seconds * CLOCKS_PER_SEC)
		for (int i = 0; i < 100; i++)
			scan(12);
}
