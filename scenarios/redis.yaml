# yaml-language-server: $schema=../schemas/scenario.json
#
# Drives a server with a client, and measures both. It needs redis-server and redis-benchmark, and root for the probe.
version: 1
description: What does Redis's append-only file cost a SET?

params: {requests: 20000, clients: 20}

services:
  redis:
    # Each process starts empty, and not from the file that the last one wrote.
    shell: true
    command: >-
      rm -rf ./appendonlydir &&
      exec redis-server --bind 127.0.0.1 --port {{ port }} --save '' --appendonly {{ appendonly }}
    cwd: "{{ tmp }}"
    ready: {log: Ready to accept connections}
    counters: [task-clock, context-switches]

workloads:
  set:
    command: redis-benchmark -p {{ services.redis.port }} -t set -n {{ requests }} -c {{ clients }} --csv
    parse:
      regex:
        throughput: '^"SET","([\d.]+)"'

variants:
  memory: {params: {appendonly: no}}
  append-only: {params: {appendonly: yes}}

metrics:
  throughput: {unit: 1/s, better: higher}

probes:
  # One for each reply, and with the file one more for each batch of commands. The client's calls do not count.
  write: {target: redis, uprobe: "libc.so.6:write"}
