# yaml-language-server: $schema=../schemas/scenario.json
#
# A gate for CI: it exits 1 if the candidate is slower than main. It needs a C compiler.
# As it stands the two are the same. To see it fail, pass `--set candidate.flags=-O0`.
version: 1
description: Is the candidate within its budget?
files: [subjects/sieve.c]

params: {limit: 3000000, flags: -O2}

workloads:
  sieve:
    setup: cc {{ flags }} -o {{ tmp }}/sieve subjects/sieve.c
    command: "{{ tmp }}/sieve {{ limit }}"

variants:
  main: {}
  candidate: {}

# Go on until the interval is narrow enough to decide on.
run: {precision: 2%, max-time: 20s}

checks:
  - {max-regression: 10%}
  - {metric: max-rss, max: 64MiB}

reports:
  - {plugin: table}
  - {plugin: markdown, output: comment.md}
