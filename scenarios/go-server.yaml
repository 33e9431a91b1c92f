# yaml-language-server: $schema=../schemas/scenario.json
#
# Compares two builds of a Go server under load, and takes its CPU profile, heap profile and trace. It needs Go.
version: 1
description: Does rendering into one buffer speed up the server, and why?
files: [subjects/go-server/**/*]

# Go takes 100 samples a second, and the faster build needs this many requests for its profile to say much.
params: {requests: 4000}

services:
  api:
    cwd: subjects/go-server
    setup: go build -buildvcs=false -tags={{ build }} -o {{ tmp }}/server
    command: "{{ tmp }}/server -listen 127.0.0.1:{{ port }}"
    ready: {http: "http://127.0.0.1:{{ port }}/healthz"}
    counters: [task-clock]

workloads:
  table:
    cwd: subjects/go-server
    setup: go build -buildvcs=false -o {{ tmp }}/load ./load
    command: "{{ tmp }}/load -requests={{ requests }} http://127.0.0.1:{{ services.api.port }}/table"
    ops: "{{ requests }}"

variants:
  formatted: {params: {build: formatted}}
  buffered: {params: {build: buffered}}

diagnostics:
  hot: {type: cpu, http: &api "http://127.0.0.1:{{ services.api.port }}"}
  memory: {type: heap, http: *api}
  timeline: {type: trace, http: *api}

reports:
  - {plugin: table}
  - {plugin: flamegraph, output: flamegraph.svg}
