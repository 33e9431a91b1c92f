/* A link's cookie says what its instruction is to the probe: a slot, flags, and an amount. */
#pragma once

enum cookie {
	SLOT = 0xffff,
	ENTRY = 1 << 16,
	EXIT = 1 << 17,
	/* If its condition holds, or else, it goes on to an entry, which is then no new call. */
	LOOP_IF = 1 << 18,
	LOOP_ELSE = 1 << 19,
	GO = 1 << 20,
	/* The runner is timing a function of its own. */
	OWN = 1 << 21,
	/* The amount leads from the stack pointer to the return address. */
	REGION = 1 << 22,
	/* A pass that gets here has left its region early. A call that does, unless by a jump, was left before. */
	ABANDON = 1 << 23,
	/* Four bits, as in the opcode of a conditional jump. */
	CONDITION_SHIFT = 24,
	/* The amount leads from the frame pointer instead. */
	FRAME_POINTER = 1 << 28,
	/* The entry of a function whose return is what the probe counts. */
	AWAITS_RETURN = 1 << 29,
};

INLINE long amount(u64 cookie)
{
	return (long)cookie >> 32;
}

/* Whether the instruction is about to go on to an entry. */
INLINE u64 will_loop(struct registers *registers, u64 cookie)
{
#if defined(TARGET_x86_64)
	u64 flags = registers->flags, condition = cookie >> CONDITION_SHIFT & 15;
	u64 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
	u64 overflow = flags >> 11 & 1, less = sign ^ overflow;
	/* Conditions come in pairs, of which the second is the opposite of the first. */
	u64 pairs = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6 |
		    (less | zero) << 7;

	return !!(cookie & ((pairs >> condition / 2 ^ condition) & 1 ? LOOP_IF : LOOP_ELSE));
#else
	(void)registers, (void)cookie;
	return 0;
#endif
}
