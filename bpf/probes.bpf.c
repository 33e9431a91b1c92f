/* All of the runner's programs. It loads this object once for each way of probing, with only the programs for that. */
#include "bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Set before loading, so that the verifier removes the branches that are not taken. */
const volatile struct config {
	/* The link is for all processes, and only those in `tree` count. */
	u32 follow_tree;
	/* The link is a session that stands for a return probe. */
	u32 session;
	/* How many counters `latency` reads. */
	u32 counters;
} config SEC(".rodata.config");

enum limit {
	/* The most probes in one execution, and the most of them whose action is `latency`. */
	SLOTS = 1024,
	LATENCY_SLOTS = 64,
	MOST_COUNTERS = 4,
	/* Each power of two of nanoseconds is split in 16, so a bucket's middle is within 3.2% of all that it holds. */
	SPLIT_BITS = 4,
	BUCKETS = 48 << SPLIT_BITS,
};

/* What a session's program answers at a function's entry. */
enum session_answer { WATCH_RETURN = 0, LEAVE_ALONE = 1 };

/* The kfunc that tells entry from return has two signatures across kernels; the address tells it too. */
INLINE int is_entry(struct registers *registers)
{
	return registers->ip == get_func_ip(registers);
}

/* A return probe rewrites the return address, which can kill a program, so a session declines what it can. */
INLINE int decline(void)
{
	return config.session ? LEAVE_ALONE : 0;
}

#include "cookie.h"
#include "tree.h"

#include "count.h"
#include "counters.h"
#include "latency.h"

/* The runner's Rust types are generated from the BTF, which has only the enums that a declaration names. */
__attribute__((used)) static void shared_enums(enum cookie cookie, enum limit limit, enum session_answer answer)
{
	(void)cookie, (void)limit, (void)answer;
}
