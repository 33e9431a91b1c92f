// Measures each `write`: its size, and the time that it takes. Nothing here asks whose it is, since the runner lets
// only the workload's tasks in. With libbpf's headers installed, <bpf/bpf_helpers.h> has the first few definitions.
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define __uint(name, value) int (*name)[value]
#define __type(name, type) type *name

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_PERCPU_ARRAY = 6 };

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u64 (*const bpf_get_current_pid_tgid)(void) = (void *)14;

char LICENSE[] SEC("license") = "Dual MIT/GPL";

u64 bytes, time;

// Entry N counts the writes of 2^N bytes or more, and fewer than twice that.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 64);
    __type(key, u32);
    __type(value, u64);
} size SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, u64);
    __type(value, u64);
} starts SEC(".maps");

struct exit_record {
    u64 header, number;
    long result;
};

SEC("tracepoint/syscalls/sys_enter_write")
int on_enter(void *record) {
    u64 thread = bpf_get_current_pid_tgid(), now = bpf_ktime_get_ns();
    bpf_map_update_elem(&starts, &thread, &now, 0);
    return 0;
}

SEC("tracepoint")
int on_exit(struct exit_record *record) {
    u64 thread = bpf_get_current_pid_tgid(), *start = bpf_map_lookup_elem(&starts, &thread);
    if (!start) return 0;
    __sync_fetch_and_add(&time, bpf_ktime_get_ns() - *start);
    bpf_map_delete_elem(&starts, &thread);

    long written = record->result;
    if (written < 0) return 0;
    __sync_fetch_and_add(&bytes, written);
    u32 bucket = 0;
    while (bucket < 63 && written >> (bucket + 1)) bucket++;
    u64 *count = bpf_map_lookup_elem(&size, &bucket);
    if (count) ++*count;
    return 0;
}
