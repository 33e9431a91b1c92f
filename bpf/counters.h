/*
 * Counters for one thread, made from counters for each CPU, since BPF cannot read an inherited perf event.
 *
 * A thread's reading is its CPU's plus an offset, which is settled whenever the thread leaves or gets a CPU.
 */
#pragma once

struct reading {
	/* Two readings can be subtracted only if this is the same in both. */
	u64 gaps;
	u64 values[MOST_COUNTERS];
};

struct account {
	u64 switches;
	u64 is_on_cpu;
	struct reading offset;
};

/* MOST_COUNTERS entries for each CPU. The runner sets the size. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u32);
} latency_events SEC(".maps");

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_TASK_STORAGE);
	MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);
	MAP_TYPE(key, int);
	MAP_TYPE(value, struct account);
} latency_threads SEC(".maps");

/* Adds this CPU's counters to a reading, or with a sign of -1 takes them from it. */
INLINE int add_counters(struct reading *reading, long sign)
{
	u32 first = get_smp_processor_id() * MOST_COUNTERS;
	u64 value;

#pragma unroll
	for (u32 i = 0; i < MOST_COUNTERS; i++) {
		if (i >= config.counters)
			break;
		/* Not `perf_event_read_value`, which Debian's 6.12 refuses. This one gives an error as a negative count. */
		value = perf_event_read(&latency_events, first + i);
		if ((long)value < 0)
			return 0;
		reading->values[i] += sign * value;
	}
	return 1;
}

/* Whether the current thread's counters could be read. */
INLINE int read_counters(struct reading *reading)
{
	struct account *account =
		task_storage_get(&latency_threads, get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!account)
		return 0;
	/* A uprobe's program can be preempted, which changes the offset under it. */
	for (int try = 0; try < 3; try++) {
		u64 switches = *(volatile u64 *)&account->switches;

		BARRIER();
		if (!account->is_on_cpu) {
			account->is_on_cpu = 1;
			account->offset.gaps++;
		}
		*reading = account->offset;
		if (!add_counters(reading, 1))
			return 0;
		BARRIER();
		if (switches == *(volatile u64 *)&account->switches)
			return 1;
	}
	return 0;
}

INLINE void settle(void *task, u64 is_on_cpu)
{
	struct account *account = task_storage_get(&latency_threads, task, 0, 0);

	if (!account)
		return;
	/* The kernel now and then skips this program. Two switches the same way round show it. */
	if (account->is_on_cpu == is_on_cpu || !add_counters(&account->offset, is_on_cpu ? -1 : 1))
		account->offset.gaps++;
	account->is_on_cpu = is_on_cpu;
	account->switches++;
}

/* Its second and third arguments are the task that leaves and the one that comes. */
SEC("tp_btf/sched_switch")
int runner_switch(void **tasks)
{
	settle(tasks[1], 0);
	settle(tasks[2], 1);
	return 0;
}
