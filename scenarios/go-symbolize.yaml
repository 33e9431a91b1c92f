# yaml-language-server: $schema=../schemas/scenario.json
#
# The runner reads Go's line table where it is mapped, and Go's own debug/gosym builds a table from it first.
# With `reuse=false` an operation opens the binary and resolves one address; with `reuse=true` it only resolves.
# It needs Go. The binary is the stripped subject itself; for another, pass `--set binary=/path/to/it`.
version: 1
description: What does it cost to name an address in a Go binary?
files: [subjects/go-symbolize/*]

params:
  binary: "{{ tmp }}/gosym"
  opens: 50
  lookups: 100000
  count: "{{ lookups if reuse else opens }}"
matrix: {reuse: [false, true]}

x-subject: &subject
  cwd: subjects/go-symbolize
  setup: go build -buildvcs=false "-ldflags=-s -w" -o {{ tmp }}/gosym

workloads:
  runner:
    <<: *subject
    builtin: symbolize
    with: {binary: "{{ binary }}", lookups: "{{ count }}", reuse: "{{ reuse }}"}
  gosym:
    <<: *subject
    command: "{{ tmp }}/gosym -lookups={{ count }} -reuse={{ reuse }} {{ binary }}"
    parse: json

run: {rounds: 10}
