/* The log: a header that every process maps, and then records. `runner/heap/log.rs` reads it, and has the same layout. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Sets `next_NAME` to the function that the program would have called without this library. */
#define FIND(name) (next_##name = (__typeof__(next_##name))dlsym(RTLD_NEXT, #name))

enum { SHARDS = 62, LARGEST_PAYLOAD = 64 << 10 };

struct header {
	uint64_t wants_stacks;
	/* `draws` starts at a random number. */
	_Atomic uint64_t draws, lost_samples, lost_notes;
	/* The bytes that records have reserved, and how many threads, samples and copies of mappings there have been. */
	_Atomic uint64_t reserved, threads, samples, maps;
	uint64_t unused[8];
	/* Threads add to different cache lines. */
	struct counts {
		_Atomic uint64_t allocations, bytes;
		uint64_t unused[6];
	} counts[SHARDS];
};
_Static_assert(sizeof(struct header) == 4096, "the reader expects this size");

enum kind {
	/* Its payload is a stack, and its subject the number of the mappings. */
	SAMPLE = 1,
	/* Its payload is the next piece of `/proc/self/maps`. */
	MAPS,
	/* The subject of the others is a process id, and their payload is a path. */
	STARTED,
	EXECUTING,
	EXEC_FAILED,
	SPAWNED,
	OTHER_ALLOCATOR,
	ISOLATED_PYTHON,
};

/* Its payload follows, padded to a multiple of a record's size. What a killed process has not written reads as zeros. */
struct record {
	uint64_t kind, size, subject;
	uint64_t bytes, interval, pc, sp, fp;
};

/* A process that cannot map the log counts here, and the runner misses its note that it has started. */
static struct header unshared, *header = &unshared;
static char log_path[PATH_MAX];

/* Unlike libc's wrappers, `syscall` is no point at which a thread can be cancelled. */
static int open_file(const char *path, int flags)
{
	return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC);
}

/* The log has the library's path, with a suffix. */
static int open_log(const char *library)
{
	static const char suffix[] = ".log";
	void *mapped;
	int log;

	if (strlen(library) + sizeof(suffix) > sizeof(log_path))
		return 0;
	log = open_file(strcat(strcpy(log_path, library), suffix), O_RDWR);
	mapped = mmap(NULL, sizeof(*header), PROT_READ | PROT_WRITE, MAP_SHARED, log, 0);
	syscall(SYS_close, log);
	if (mapped != MAP_FAILED)
		header = mapped;
	return mapped != MAP_FAILED;
}

/* Tells whether it was written. A stack may end before its `size`. */
static int append(int log, struct record record, const void *payload)
{
	const struct iovec parts[] = { { &record, sizeof(record) }, { (void *)payload, record.size } };
	uint64_t room = sizeof(record) + (record.size + sizeof(record) - 1) / sizeof(record) * sizeof(record);
	uint64_t offset = sizeof(*header) + atomic_fetch_add(&header->reserved, room);
	long least = sizeof(record) + (record.kind == SAMPLE ? 0 : record.size);

	return syscall(SYS_pwritev, log, parts, 2, offset, 0) >= least;
}

static void note(enum kind kind, pid_t pid, const char *path)
{
	int error = errno, log = open_file(log_path, O_WRONLY);

	if (!append(log, (struct record){ .kind = kind, .size = strnlen(path, PATH_MAX), .subject = pid }, path))
		header->lost_notes++;
	syscall(SYS_close, log);
	errno = error;
}
