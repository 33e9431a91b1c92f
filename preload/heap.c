/*
 * The library that the runner preloads to count a program's allocations, and to copy the stacks of some.
 *
 * All goes straight to the log, a file that the processes of one execution share, so nothing is lost however a process
 * ends. It keeps no file open, takes no lock once it has started, and leaves `errno` as it was.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "log.h"

#include "programs.h"

enum {
	/* The mean bytes between samples at first. It doubles after so many, which bounds their number. */
	FIRST_INTERVAL = 512,
	SAMPLES_PER_DOUBLING = 1024,
	MOST_DOUBLINGS = 40,
};

/* Static TLS needs no call that could allocate. */
static __thread __attribute__((tls_model("initial-exec"))) struct thread {
	struct counts *counts;
	/* The bytes until the next sample, and the mean that they were drawn with. */
	uint64_t countdown, interval;
	/* It is in one of these functions, which an allocator may call from another. */
	int is_inside;
} thread;

static void *(*next_malloc)(size_t), *(*next_calloc)(size_t, size_t), *(*next_realloc)(void *, size_t);
static void *(*next_memalign)(size_t, size_t), *(*next_aligned_alloc)(size_t, size_t);
static void *(*next_valloc)(size_t), *(*next_pvalloc)(size_t);
static int (*next_posix_memalign)(void **, size_t, size_t);

/* The dynamic loader allocates after it has mapped a library, which tells when the log needs the mappings again. */
static uintptr_t loader, loader_size;
static _Atomic uint32_t loads = 1;
/* The number of the latest copy of the mappings, and in the upper half what `loads` was before it was made. */
static _Atomic uint64_t logged;
/* An address above the first thread's frames. */
static uintptr_t first_stack;

static void find_loader(void)
{
	const ElfW(Ehdr) *file = (void *)(loader = getauxval(AT_BASE));

	for (int at = 0; file && at < file->e_phnum; at++) {
		const ElfW(Phdr) *segment = (const ElfW(Phdr) *)(loader + file->e_phoff) + at;

		if (segment->p_type == PT_LOAD)
			loader_size = segment->p_vaddr + segment->p_memsz;
	}
}

/* Otherwise every child of a process would sample the same bytes. */
static void forget_thread(void)
{
	thread.counts = NULL;
}

/* Another library's constructor may allocate before this one's has run. No second thread can exist yet. */
__attribute__((constructor)) static void start(void)
{
	static int has_started;
	Dl_info own, allocator, libc;
	int error = errno;

	if (has_started)
		return;
	has_started = thread.is_inside = 1;
	FIND(malloc), FIND(calloc), FIND(realloc), FIND(memalign), FIND(aligned_alloc), FIND(posix_memalign);
	FIND(valloc), FIND(pvalloc);
	find_program_starters();
	find_loader();
	first_stack = getauxval(AT_RANDOM);
	pthread_atfork(NULL, NULL, forget_thread);
	if (dladdr((void *)start, &own) && open_log(own.dli_fname)) {
		note_start();
		if (dladdr((void *)next_malloc, &allocator) && dladdr(dlsym(RTLD_NEXT, "getauxval"), &libc) &&
		    allocator.dli_fbase != libc.dli_fbase)
			note(OTHER_ALLOCATOR, 0, allocator.dli_fname);
	}
	thread.is_inside = 0;
	errno = error;
}

/* The natural logarithm of a number in (0, 1], without loading libm into the program. */
static double logarithm(double x)
{
	double halvings = 0, sum = 0, ratio, power;

	for (; x < 0.75; x *= 2)
		halvings++;
	power = ratio = (x - 1) / (x + 1);
	for (int odd = 1; odd < 20; odd += 2, power *= ratio * ratio)
		sum += power / odd;
	return 2 * sum - halvings * 0.6931471805599453;
}

/* Distances are exponential, so each byte has the same chance whatever came before, and no pattern can fall in step. */
static void draw_countdown(void)
{
	uint64_t bits = header->draws++ * 0x9e3779b97f4a7c15, doublings = header->samples / SAMPLES_PER_DOUBLING;

	/* SplitMix64. */
	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	bits ^= bits >> 31;
	thread.interval = (uint64_t)FIRST_INTERVAL << (doublings < MOST_DOUBLINGS ? doublings : MOST_DOUBLINGS);
	thread.countdown = (uint64_t)(-logarithm((double)((bits >> 11) + 1) / 0x1p53) * (double)thread.interval);
}

/* Gives the number under which the log has this process's mappings. A child of a fork goes on with its parent's. */
__attribute__((noinline)) static uint64_t log_maps(int log)
{
	uint64_t seen = loads, number = logged;
	char text[2048];
	long size;
	int maps;

	if (number >> 32 == seen)
		return (uint32_t)number;
	number = ++header->maps;
	maps = open_file("/proc/self/maps", O_RDONLY);
	while ((size = syscall(SYS_read, maps, text, sizeof(text))) > 0)
		if (!append(log, (struct record){ .kind = MAPS, .size = size, .subject = number }, text))
			header->lost_samples++;
	if (size < 0)
		header->lost_samples++;
	syscall(SYS_close, maps);
	logged = seen << 32 | number;
	return number;
}

__attribute__((noinline)) static void sample(size_t bytes)
{
	struct record record = { .kind = SAMPLE, .size = LARGEST_PAYLOAD, .bytes = bytes, .interval = thread.interval };
	/* A thread's descriptor is right above its stack. */
	const uintptr_t tops[] = { first_stack, (uintptr_t)pthread_self() };
	int error = errno, log = open_file(log_path, O_WRONLY);

	record.subject = log_maps(log);
#if defined(__x86_64__)
	__asm__ volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2" : "=a"(record.pc), "=c"(record.sp), "=d"(record.fp));
#else
	__asm__ volatile("adr %0, .\n mov %1, sp\n mov %2, x29" : "=r"(record.pc), "=r"(record.sp), "=r"(record.fp));
#endif
	for (int at = 0; at < 2; at++)
		if (tops[at] - record.sp < record.size)
			record.size = tops[at] - record.sp;
	/* The kernel stops copying where a stack of unknown size ends, such as a coroutine's. */
	if (!append(log, record, (void *)record.sp))
		header->lost_samples++;
	syscall(SYS_close, log);
	header->samples++;
	draw_countdown();
	errno = error;
}

/* Python sets this under `-E` and `-I`, and then keeps its own heap whatever PYTHONMALLOC says. */
extern int Py_IgnoreEnvironmentFlag __attribute__((weak));

static inline void count(size_t bytes, void *caller)
{
	static _Atomic int has_noted_python;

	if (&Py_IgnoreEnvironmentFlag && Py_IgnoreEnvironmentFlag > 0 && !has_noted_python) {
		has_noted_python = 1;
		note(ISOLATED_PYTHON, 0, "");
	}
	if (!thread.counts) {
		thread.counts = &header->counts[header->threads++ % SHARDS];
		draw_countdown();
	}
	thread.counts->allocations++;
	thread.counts->bytes += bytes;
	if (!header->wants_stacks)
		return;
	if ((uintptr_t)caller - loader < loader_size)
		loads++;
	if (bytes > thread.countdown)
		sample(bytes);
	else
		thread.countdown -= bytes;
}

/* The body of an allocator's function. `dlsym` may allocate while the real one is looked for, and copes with a refusal. */
#define FORWARD(name, arguments, refusal, has_succeeded, bytes) \
	if (!next_##name) \
		start(); \
	if (!next_##name) \
		return refusal; \
	if (thread.is_inside) \
		return next_##name arguments; \
	thread.is_inside = 1; \
	__auto_type result = next_##name arguments; \
	if (has_succeeded) \
		count(bytes, __builtin_return_address(0)); \
	thread.is_inside = 0; \
	return result

void *malloc(size_t size)
{
	FORWARD(malloc, (size), NULL, result, size);
}

void *calloc(size_t items, size_t size)
{
	FORWARD(calloc, (items, size), NULL, result, items * size);
}

void *realloc(void *old, size_t size)
{
	FORWARD(realloc, (old, size), NULL, result, size);
}

void *memalign(size_t alignment, size_t size)
{
	FORWARD(memalign, (alignment, size), NULL, result, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
	FORWARD(aligned_alloc, (alignment, size), NULL, result, size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
	FORWARD(posix_memalign, (block, alignment, size), ENOMEM, result == 0, size);
}

void *valloc(size_t size)
{
	FORWARD(valloc, (size), NULL, result, size);
}

void *pvalloc(size_t size)
{
	FORWARD(pvalloc, (size), NULL, result, size);
}
