/* Calls `work` as often as its argument says, and prints the nanoseconds that a call took on the CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile long sink;

__attribute__((noinline)) void work(void)
{
	sink++;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	long calls = argc > 1 ? atol(argv[1]) : 1;
	double start = now();

	for (long i = 0; i < calls; i++)
		work();
	printf("{\"call\": %f}\n", (now() - start) / calls);
}
