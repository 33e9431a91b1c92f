/* The little of the kernel's BPF interface that our programs use. With it they build with clang alone. */
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define BARRIER() __asm__ volatile("" ::: "memory")
/* Makes the compiler forget where a variable's value came from. */
#define OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

/* libbpf reads a map's definition from the types of its members. */
#define MAP_NUMBER(name, value) int (*name)[value]
#define MAP_TYPE(name, type) type *name

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
	BPF_F_NO_PREALLOC = 1,
	BPF_LOCAL_STORAGE_GET_F_CREATE = 1,
};

/* A helper is called through its number in the kernel's `enum bpf_func_id`. */
static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static long (*const trace_printk)(const char *format, u32 size, ...) = (void *)6;
static u32 (*const get_smp_processor_id)(void) = (void *)8;
static u64 (*const get_current_pid_tgid)(void) = (void *)14;
static u64 (*const perf_event_read)(void *map, u64 index) = (void *)22;
static long (*const probe_read_user)(void *into, u32 size, u64 address) = (void *)112;
static void *(*const task_storage_get)(void *map, void *task, void *initial, u64 flags) = (void *)156;
static void *(*const get_current_task_btf)(void) = (void *)158;
static u64 (*const get_func_ip)(void *context) = (void *)173;
static u64 (*const get_attach_cookie)(void *context) = (void *)174;

/* Atomic, since another task can preempt a uprobe's program on the same CPU. */
#define ADD(counter, amount) ((void)__sync_fetch_and_add(&(counter), amount))

/* The registers that a uprobe is given. `goroutine` is where Go keeps the current one. */
struct registers {
#if defined(TARGET_x86_64)
	u64 r15, goroutine, r13, r12, frame, others[11], ip, cs, flags, sp;
#elif defined(TARGET_aarch64)
	u64 others[28], goroutine, frame, link, sp, ip;
#else
#error "runner supports x86-64 and arm64"
#endif
};
