/* Runs as each sample of a stack is taken, and notes the addresses that uprobes hide from it. */
#include "bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The fields of the kernel's types that are read here. libbpf finds their offsets when it loads the program. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct return_instance {
	unsigned long stack, orig_ret_vaddr;
	struct return_instance *next;
};
struct uprobe_task {
	unsigned long vaddr, xol_vaddr;
	struct return_instance *return_instances;
};
struct task_struct {
	struct uprobe_task *utask;
};
#pragma clang attribute pop

static long (*const map_push_elem)(void *map, const void *value, u64 flags) = (void *)87;
static long (*const probe_read_kernel)(void *into, u32 size, const void *address) = (void *)113;

/* The kernel awaits at most so many returns in one thread. */
enum { BPF_MAP_TYPE_QUEUE = 22, REPLACE_OLDEST = 2, DEEPEST = 64, KEEP_SAMPLE = 1 };

/* `address` belongs at `place`: in a slot of the stack, or where the copy of a probed instruction runs. */
struct note {
	u64 time, cpu, place, address;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_QUEUE);
	MAP_NUMBER(max_entries, 1 << 16);
	MAP_TYPE(value, struct note);
} notes SEC(".maps");

INLINE u64 word(const void *address)
{
	u64 value = 0;

	probe_read_kernel(&value, sizeof(value), address);
	return value;
}

SEC("perf_event")
int runner_hidden(void)
{
	struct task_struct *task = get_current_task_btf();
	struct uprobe_task *state = (void *)word(&task->utask);
	struct note note = { .time = ktime_get_ns(), .cpu = get_smp_processor_id() };
	struct return_instance *awaited;

	if (!state)
		return KEEP_SAMPLE;
	note.place = word(&state->xol_vaddr);
	note.address = word(&state->vaddr);
	if (note.place)
		map_push_elem(&notes, &note, REPLACE_OLDEST);
	awaited = (void *)word(&state->return_instances);
	for (int depth = 0; awaited && depth < DEEPEST; depth++) {
		note.place = word(&awaited->stack);
		note.address = word(&awaited->orig_ret_vaddr);
		map_push_elem(&notes, &note, REPLACE_OLDEST);
		awaited = (void *)word(&awaited->next);
	}
	return KEEP_SAMPLE;
}
