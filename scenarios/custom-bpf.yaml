# yaml-language-server: $schema=../schemas/scenario.json
#
# Your own BPF programs as a probe, and their maps as metrics. It needs clang and root.
version: 1
description: What does it do to sed's writes to turn its buffers off?
files: [subjects/writes.bpf.c]

params: {lines: 20000}

workloads:
  copy:
    setup:
      - [clang, -target, bpf, -O2, -g, -c, subjects/writes.bpf.c, -o, "{{ tmp }}/writes.bpf.o"]
      - [sh, -c, 'seq "$1" > "$2"', sh, "{{ lines }}", "{{ tmp }}/lines"]

variants:
  buffered: {command: "sed -n p {{ tmp }}/lines"}
  unbuffered: {command: "sed -n p --unbuffered {{ tmp }}/lines"}

probes:
  write:
    object: "{{ tmp }}/writes.bpf.o"
    required: true
    programs:
      on_enter: {}                                      # where its section's name says
      on_exit: {tracepoint: "syscalls:sys_exit_write"}
    maps:
      bytes: {unit: B}                                  # write.bytes
      time: {unit: ns}                                  # write.time, in seconds
      size: {type: histogram, unit: B}                  # write.size.count, .p50, .p90 and .p99
