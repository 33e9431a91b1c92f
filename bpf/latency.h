/*
 * The program behind the action `latency`. It keeps the outermost open call of each thread or goroutine.
 *
 * Calls are told apart by where their return address is on the stack. Counting depth would not do: a call that is
 * unwound or jumped out of ends with no probe to say so. A pass through a region is a call, at its function's position.
 */
#pragma once

enum { MOST_FRAMES = 16, MOST_KEPT = 768 };

struct totals {
	u64 hits;
	/* The hits during a call, whose cost is part of its time. */
	u64 inner_hits;
	u64 dropped;
	u64 time;
	u64 max;
	/* The dropped calls that did return, with a gap in their counters. */
	u64 uncounted;
	u64 counters[MOST_COUNTERS];
	u64 buckets[BUCKETS];
};

struct caller {
	u64 slot;
	u64 image;
	/* The thread, or in Go the process, since a goroutine changes threads. */
	u64 task;
	u64 goroutine;
};

struct call {
	/* Otherwise the entry only waits for its caller's next call. */
	u64 is_running;
	/*
	 * The calls that returned during this one, and that the function did not make itself. If this one turns out
	 * never to have returned, they may have come after its end.
	 */
	u64 doubtful;
	u64 doubtful_position;
	u64 position;
	u64 return_address;
	u64 is_looping;
	u64 is_kept;
	u64 start;
	struct reading reading;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, LATENCY_SLOTS);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct totals);
} latency_totals SEC(".maps");

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
	MAP_NUMBER(max_entries, 32768);
	MAP_TYPE(key, struct caller);
	MAP_TYPE(value, struct call);
} latency_calls SEC(".maps");

/*
 * How many entries have been kept. Inserting and deleting one for each call costs more than all the rest, so the first
 * callers keep theirs. If all did, those of threads that have ended would fill the map.
 */
struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} latency_kept SEC(".maps");

/* One hit of the probe. */
struct site {
	struct registers *registers;
	struct totals *totals;
	struct caller caller;
	u64 cookie;
	/* Go moves stacks, so there a position counts from the stack's top. Elsewhere this is 0. */
	u64 top;
	/* Of the return address. A deeper call has a lower one. */
	u64 position;
};

/* 0 if it cannot be read. */
INLINE u64 word_at(u64 address)
{
	u64 word;

	probe_read_user(&word, sizeof(word), address);
	return word;
}

INLINE u64 return_address(struct site *site)
{
	return word_at(site->top + site->position);
}

/* A function of its own, so that the verifier walks its branches once. */
__attribute__((noinline)) int runner_bucket(u64 time)
{
	u32 shift = 0;

#pragma unroll
	for (u32 step = 32; step; step /= 2) {
		if (time >> (step + SPLIT_BITS)) {
			time >>= step;
			shift += step;
		}
	}
	return (shift << SPLIT_BITS) + time;
}

INLINE struct call *running_call(struct site *site)
{
	struct call *call = map_lookup_elem(&latency_calls, &site->caller);

	return call && call->is_running ? call : 0;
}

INLINE int may_keep(void)
{
	u32 first = 0;
	u64 *kept = map_lookup_elem(&latency_kept, &first);

	if (!kept || *kept >= MOST_KEPT)
		return 0;
	ADD(*kept, 1);
	return 1;
}

INLINE void end_call(struct site *site, struct call *call)
{
	if (call->is_kept)
		call->is_running = 0;
	else
		map_delete_elem(&latency_calls, &site->caller);
}

/* Whether a call that began higher on the stack is still there. */
INLINE int is_open(struct site *site, struct call *call)
{
	u64 slot = site->top + call->position, frame = site->registers->frame;

	/* The runner picks a session only where nothing can leave a function but by returning. */
	if (config.session)
		return 1;
	if (word_at(slot) != call->return_address)
		return 0;
	/* What a dead call left on the stack may have been spared. Go's frame pointers lead past it. */
	for (int i = 0; i < MOST_FRAMES && frame >= site->registers->sp && frame < site->top; i++) {
		if (frame + 8 >= slot)
			return frame + 8 == slot;
		frame = word_at(frame);
	}
	return 1;
}

INLINE int enter(struct site *site)
{
	struct call *open = map_lookup_elem(&latency_calls, &site->caller);
	struct call call = {.is_running = 1, .position = site->position, .return_address = return_address(site)};

	if (open && open->is_running) {
		int is_same = call.position == open->position &&
			      (config.session ? call.return_address != open->return_address : open->is_looping);

		if (is_same)
			open->is_looping = 0;
		if (is_same || (call.position < open->position && is_open(site, open))) {
			u64 size = site->cookie & REGION ? 0 : amount(site->cookie);
			int is_from_itself = call.return_address - site->registers->ip < size;

			if (!is_same && !is_from_itself && call.position > open->doubtful_position)
				open->doubtful_position = call.position;
			ADD(site->totals->inner_hits, 1);
			return decline();
		}
		ADD(site->totals->dropped, 1 + open->doubtful);
	}
	call.is_kept = open ? open->is_kept : may_keep();
	/* Before the clock here and after it at the end, so that reading them is no part of the time. */
	if (config.counters && !read_counters(&call.reading))
		call.reading.gaps = -1;
	call.start = ktime_get_ns();
	if (open) {
		*open = call;
	} else if (map_update_elem(&latency_calls, &site->caller, &call, 0)) {
		ADD(site->totals->dropped, 1);
		return decline();
	}
	return WATCH_RETURN;
}

/* Whether the counters of a call that ends now are known. */
INLINE int sum_counters(struct totals *totals, struct call *call)
{
	struct reading end;

	if (!read_counters(&end) || end.gaps != call->reading.gaps)
		return 0;
#pragma unroll
	for (u32 i = 0; i < MOST_COUNTERS; i++)
		ADD(totals->counters[i], end.values[i] - call->reading.values[i]);
	return 1;
}

INLINE void leave(struct site *site)
{
	u64 now = ktime_get_ns(), time, bucket;
	struct call *call = running_call(site);
	struct totals *totals = site->totals;
	int is_counted;

	if (!call)
		return;
	/* A function that this one ends by jumping to has other callers too. */
	if (call->position != site->position || (!config.session && return_address(site) != call->return_address)) {
		if (call->doubtful_position == site->position) {
			call->doubtful++;
			call->doubtful_position = 0;
		}
		ADD(totals->inner_hits, 1);
		return;
	}
	time = now - call->start;
	is_counted = !config.counters || sum_counters(totals, call);
	end_call(site, call);
	if (!is_counted) {
		ADD(totals->dropped, 1);
		ADD(totals->uncounted, 1);
		return;
	}
	bucket = runner_bucket(time);
	/* Or the compiler tests one copy of it and uses another, which older verifiers take to be unbounded. */
	OPAQUE(bucket);
	if (bucket >= BUCKETS)
		bucket = BUCKETS - 1;
	ADD(totals->buckets[bucket], 1);
	ADD(totals->time, time);
	/* Preemption here could lose a maximum, so the runner checks it against the buckets. */
	if (time > totals->max)
		totals->max = time;
}

INLINE void abandon(struct site *site)
{
	struct call *call = running_call(site);

	if (!call)
		return;
	if (call->position > site->position || (call->position == site->position && call->is_looping)) {
		call->is_looping &= call->position != site->position;
		ADD(site->totals->inner_hits, 1);
		return;
	}
	ADD(site->totals->dropped, 1 + call->doubtful);
	end_call(site, call);
}

INLINE void note_loop(struct site *site)
{
	struct call *call = running_call(site);

	if (!call)
		return;
	ADD(site->totals->inner_hits, 1);
	if (call->position == site->position)
		call->is_looping = will_loop(site->registers, site->cookie);
}

SEC("uprobe")
int runner_latency(struct registers *registers)
{
	struct site site = {.registers = registers, .cookie = get_attach_cookie(registers)};
	u32 slot = site.cookie & SLOT;
	u64 frame = registers->frame;
	int answer = 0;

	site.caller.image = site.cookie & OWN ? 1 : current_image();
	if (!site.caller.image)
		return decline();
	site.totals = map_lookup_elem(&latency_totals, &slot);
	if (!site.totals)
		return decline();
	ADD(site.totals->hits, 1);
	site.caller.slot = slot;
	site.caller.task = get_current_pid_tgid();
	if (site.cookie & GO) {
		site.caller.task >>= 32;
		site.caller.goroutine = registers->goroutine;
		/* A goroutine's record starts with the two ends of its stack. */
		site.top = word_at(site.caller.goroutine + 8);
		if (registers->sp >= site.top) {
			if (site.cookie & ENTRY)
				ADD(site.totals->dropped, 1);
			return 0;
		}
	}
	/* Or the compiler picks an offset into the registers and loads once, which older verifiers refuse. */
	OPAQUE(frame);
	site.position = (site.cookie & FRAME_POINTER ? frame : registers->sp) - site.top;
	if (site.cookie & REGION)
		site.position += amount(site.cookie);

	if (config.session) {
		if (is_entry(registers))
			return enter(&site);
		/* The return address has been popped. */
		site.position -= 8;
		leave(&site);
		return 0;
	}
	/* Where the two meet, a region's end is that of the pass before, and a function's that of the same call. */
	if (site.cookie & EXIT && site.cookie & REGION)
		leave(&site);
	if (site.cookie & ABANDON)
		abandon(&site);
	if (site.cookie & ENTRY)
		answer = enter(&site);
	if (site.cookie & (LOOP_IF | LOOP_ELSE))
		note_loop(&site);
	if (site.cookie & EXIT && !(site.cookie & REGION))
		leave(&site);
	return answer;
}
