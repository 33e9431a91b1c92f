# yaml-language-server: $schema=../schemas/scenario.json
#
# Two builds of a Go test binary, in shuffled rounds. Each benchmark becomes a case. It needs Go.
version: 1
description: Does a strings.Builder beat concatenation?
files: [subjects/go-join/*]

params: {benchtime: 50ms}

workloads:
  join:
    cwd: subjects/go-join
    setup: go test -c -vet=off -tags={{ tags }} -o {{ tmp }}/join.test
    command: "{{ tmp }}/join.test -test.run=^$ -test.bench=. -test.benchmem -test.benchtime={{ benchtime }}"
    parse: gobench

variants:
  concat: {params: {tags: concat}}
  builder: {params: {tags: builder}}

reports:
  - {plugin: table}
  - {plugin: gobench, output: bench.txt}
