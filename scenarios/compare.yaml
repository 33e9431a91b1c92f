# yaml-language-server: $schema=../schemas/scenario.json
#
# Two builds of one program, over two sizes of input. It needs a C compiler.
version: 1
description: How much does optimizing speed up a sieve?
files: [subjects/sieve.c]

matrix: {limit: [1000000, 10000000]}

workloads:
  sieve:
    setup: cc {{ flags }} -o {{ tmp }}/sieve subjects/sieve.c
    command: "{{ tmp }}/sieve {{ limit }}"

variants:
  debug: {params: {flags: -O0}}
  optimized: {params: {flags: -O2}}

counters: [task-clock, page-faults]
