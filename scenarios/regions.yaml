# yaml-language-server: $schema=../schemas/scenario.json
#
# Times two ranges of lines inside one function, and counts the first's page faults, with no change to the source.
# It needs a C compiler and root. `to` is the first line that is not part of a region.
version: 1
description: Which phase of a request gains from reusing its buffer?
files: [subjects/phases.c]

params: {requests: 50}

workloads:
  phases:
    setup: cc -O2 -g -o {{ tmp }}/phases subjects/phases.c
    command: "{{ tmp }}/phases {{ buffer }} {{ requests }}"

variants:
  fresh: {params: {buffer: fresh}}
  reuse: {params: {buffer: reuse}}

probes:
  fill:
    region: {binary: "{{ tmp }}/phases", from: "phases.c:25", to: "phases.c:27"}
    action: latency
    counters: [page-faults]
    required: true
  sort:
    region: {binary: "{{ tmp }}/phases", from: "phases.c:27", to: "phases.c:28"}
    action: latency
    required: true
