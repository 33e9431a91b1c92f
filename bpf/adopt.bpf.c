/*
 * Adds the tasks of a process that already runs to a tree, whose root the runner has put there.
 *
 * It is an object of its own because it reads the kernel's structs, and such an object loads only where there is BTF.
 */
#include "bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct task_struct {
	struct task_struct *group_leader;
	struct task_struct *real_parent;
} __attribute__((preserve_access_index));

/* The start of the kernel's `bpf_iter__task`, and of its `bpf_iter_meta`. */
struct visit {
	struct {
		void *output;
	} *meta;
	struct task_struct *task;
};

static long (*const seq_write)(void *output, const void *data, u32 size) = (void *)127;

/* The runner puts the map of `tree.h` in its place. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_TASK_STORAGE);
	MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);
	MAP_TYPE(key, int);
	MAP_TYPE(value, u64);
} tree SEC(".maps");

/* Writes a byte for each task that it adds. The runner repeats it until there is none. */
SEC("iter/task")
int runner_adopt(struct visit *visit)
{
	struct task_struct *task = visit->task;
	u64 *known, image;

	if (!task || task_storage_get(&tree, task, 0, 0))
		return 0;
	known = task_storage_get(&tree, task->group_leader, 0, 0);
	if (!known)
		known = task_storage_get(&tree, task->real_parent, 0, 0);
	if (!known)
		return 0;
	image = *known;
	task_storage_get(&tree, task, &image, BPF_LOCAL_STORAGE_GET_F_CREATE);
	seq_write(visit->meta->output, &image, 1);
	return 0;
}
