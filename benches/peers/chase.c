/* Follows as many pointers as its second argument says, through a random cycle of as many KiB as its first. */
#include <stdlib.h>

struct line {
	struct line *next;
	char rest[56];
};

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	long count = atol(argv[1]) * 1024 / sizeof(struct line);
	struct line *lines = calloc(count, sizeof(*lines)), *at = lines;

	for (long i = 0; i < count; i++)
		lines[i].next = &lines[i];
	/* Sattolo's shuffle makes one cycle of them all. */
	for (long i = count - 1; i > 0; i--) {
		struct line *other = &lines[rand() % i], *next = other->next;

		other->next = lines[i].next;
		lines[i].next = next;
	}
	for (long steps = atol(argv[2]); steps > 0; steps--)
		at = at->next;
	return at == NULL;
}
