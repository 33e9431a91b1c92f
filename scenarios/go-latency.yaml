# yaml-language-server: $schema=../schemas/scenario.json
#
# Times each call of one method in a stripped Go program, with no change to its source. It needs Go and root.
version: 1
description: Does bisecting shorten a request, and its tail?
files: [subjects/go-index/*]

params: {requests: 50}

workloads:
  index:
    cwd: subjects/go-index
    setup: go build -buildvcs=false "-ldflags=-s -w" -o {{ tmp }}/index
    command: "{{ tmp }}/index -search={{ search }} -requests={{ requests }}"

variants:
  scan: {params: {search: scan}}
  bisect: {params: {search: bisect}}

probes:
  handle: {uprobe: "{{ tmp }}/index:main.(*Index).Handle", action: latency, required: true}
