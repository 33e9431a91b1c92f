# yaml-language-server: $schema=../schemas/scenario.json
#
# The same instructions in another order. It needs a C compiler. The hardware events need a PMU and the tracepoint
# needs root; without them they are missing, with the reason. `runner list` shows what this host has.
version: 1
description: Why is it slower to add up a grid by columns than by rows?
files: [subjects/grid.c]

params: {side: 4096}

workloads:
  grid:
    setup: cc -O2 -o {{ tmp }}/grid subjects/grid.c
    command: "{{ tmp }}/grid {{ walk }} {{ side }}"

variants:
  rows: {params: {walk: rows}}
  columns: {params: {walk: columns}}

counters:
  - task-clock
  - page-faults
  - raw_syscalls:sys_enter
  - {group: [cycles, instructions]}                       # gives instructions-per-cycle
  - {group: [L1-dcache-loads, L1-dcache-load-misses]}     # gives L1-dcache-load-miss-rate
