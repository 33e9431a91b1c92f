/* The programs behind the actions `empty`, `count` and `printk`. Each counts its hits, by the link's cookie. */
#pragma once

struct counts {
	u64 hits;
	/* A return probe's entries, each of which should lead to a hit. */
	u64 entries;
	/* The calls less the hits: a hit can stand for several calls, or take one back. */
	u64 correction;
};

struct {
	MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, SLOTS);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct counts);
} hits SEC(".maps");

INLINE int hit(void *context, int has_registers, int print)
{
	static const char format[] = "runner probe %u";
	u64 cookie;
	u32 slot;
	struct counts *counts;

	if (!current_image())
		return decline();
	cookie = get_attach_cookie(context);
	slot = cookie & SLOT;
	counts = map_lookup_elem(&hits, &slot);
	if (!counts)
		return decline();

	if (has_registers && config.session ? is_entry(context) : cookie & AWAITS_RETURN) {
		ADD(counts->entries, 1);
		return WATCH_RETURN;
	}
	ADD(counts->hits, 1);
	if (has_registers && cookie - slot != ENTRY)
		ADD(counts->correction, amount(cookie) - !(cookie & ENTRY) - will_loop(context, cookie));
	if (print)
		trace_printk(format, sizeof(format), slot);
	return 0;
}

/* These two serve kprobes as well. */
SEC("uprobe")
int runner_empty(struct registers *registers)
{
	return hit(registers, 1, 0);
}

SEC("uprobe")
int runner_printk(struct registers *registers)
{
	return hit(registers, 1, 1);
}

/* In the kernel, an answer of 0 would keep the event from every other tracer and counter. */
SEC("tracepoint")
int runner_tp_empty(void *record)
{
	hit(record, 0, 0);
	return 1;
}

SEC("tracepoint")
int runner_tp_printk(void *record)
{
	hit(record, 0, 1);
	return 1;
}
