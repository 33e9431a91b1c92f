/* Sums the calls, errors and time of each system call of one process tree. As in strace, a call counts when it returns. */
#include "bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The fields of the kernel's types that are read here. libbpf finds their offsets when it loads the programs. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs {
	unsigned long orig_ax;
	int syscallno;
};
struct thread_info {
	unsigned long flags;
	u32 status;
};
typedef struct {
	unsigned long sig[1];
} sigset_t;
struct sigpending {
	sigset_t signal;
};
struct task_struct {
	struct thread_info thread_info;
	struct task_struct *group_leader;
	struct sigpending pending;
};
#pragma clang attribute pop

#if defined(TARGET_x86_64)
#define IS_32_BIT(task) ((task)->thread_info.status & 2) /* TS_COMPAT */
#define NUMBER(registers) ((registers)->orig_ax)
#else
#define IS_32_BIT(task) ((task)->thread_info.flags & 1 << 22) /* TIF_32BIT */
#define NUMBER(registers) ((registers)->syscallno)
#endif

enum { SIGKILL = 9, LARGEST_ERRNO = 4095 };

/* A call's slot is its number, if that is below these. */
enum slot {
	INVALID = 1021,
	/* 32-bit calls have numbers of their own. */
	COMPAT,
	/* Its `calls` are the tasks that the kernel had no memory to follow. */
	LOST,
	SLOTS,
};

enum state {
	/* It may be in a call whose entry was not seen, such as the `clone` that made it. */
	NEW,
	/* It runs the runner's code. */
	BEFORE_EXEC,
	COUNTED,
};

struct member {
	/* The execution whose tree the task is in. */
	u64 execution;
	u64 state;
	/* When it entered the call that it is in, or 0. */
	u64 entered;
	u64 slot;
};

struct totals {
	u64 calls, errors, nanoseconds;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_TASK_STORAGE);
	MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);
	MAP_TYPE(key, int);
	MAP_TYPE(value, struct member);
} members SEC(".maps");

/* The number of the execution that is under way, or 0. */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} execution SEC(".maps");

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, SLOTS);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct totals);
} sums SEC(".maps");

INLINE void add(u32 slot, u64 errors, u64 nanoseconds)
{
	struct totals *totals = map_lookup_elem(&sums, &slot);

	if (!totals)
		return;
	ADD(totals->calls, 1);
	ADD(totals->errors, errors);
	ADD(totals->nanoseconds, nanoseconds);
}

INLINE struct member *member_of(struct task_struct *task)
{
	u32 first = 0;
	struct member *member = task_storage_get(&members, task, 0, 0);
	u64 *current = map_lookup_elem(&execution, &first);

	return member && current && member->execution == *current ? member : 0;
}

/* Puts a task in the tree if its relative is there. */
INLINE struct member *join(struct task_struct *task, struct task_struct *relative)
{
	struct member *member, *known = member_of(relative);

	if (!known)
		return 0;
	member = task_storage_get(&members, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (member)
		*member = (struct member){ .execution = known->execution, .state = NEW };
	else
		add(LOST, 0, 0);
	return member;
}

INLINE u64 slot_of(struct task_struct *task, u64 number)
{
	if (IS_32_BIT(task))
		return COMPAT;
	return number < INVALID ? number : INVALID;
}

SEC("tp_btf/sys_enter")
int runner_enter(u64 *arguments)
{
	struct task_struct *task = get_current_task_btf();
	struct member *member = member_of(task);

	/* The runner can name only the first thread of a process that is running. */
	if (!member)
		member = join(task, task->group_leader);
	if (!member)
		return 0;
	if (member->state == NEW)
		member->state = COUNTED;
	member->slot = slot_of(task, arguments[1]);
	member->entered = ktime_get_ns();
	return 0;
}

SEC("tp_btf/sys_exit")
int runner_exit(u64 *arguments)
{
	struct task_struct *task = get_current_task_btf();
	struct member *member = member_of(task);
	u64 entered, is_error = arguments[1] >= (u64)-LARGEST_ERRNO;

	if (!member)
		return 0;
	entered = member->entered;
	member->entered = 0;
	/* A thread that is being killed leaves its call, but never returns from it. */
	if (member->state != COUNTED || task->pending.signal.sig[0] & 1 << (SIGKILL - 1))
		return 0;
	if (entered)
		add(member->slot, is_error, ktime_get_ns() - entered);
	else /* seccomp refuses a call before its entry is traced. */
		add(slot_of(task, NUMBER((struct pt_regs *)arguments[0])), is_error, 0);
	return 0;
}

/* Its arguments are the parent and the child, which is a thread or a process. */
SEC("tp_btf/sched_process_fork")
int runner_child(struct task_struct **tasks)
{
	join(tasks[1], tasks[0]->group_leader);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int runner_program(struct task_struct **tasks)
{
	struct member *member = member_of(tasks[0]);

	if (member)
		member->state = COUNTED;
	return 0;
}

/* The runner's Rust types are generated from the BTF, which has only the enums that a declaration names. */
__attribute__((used)) static void shared_enums(enum slot slot, enum state state)
{
	(void)slot, (void)state;
}
