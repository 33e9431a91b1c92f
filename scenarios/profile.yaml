# yaml-language-server: $schema=../schemas/scenario.json
#
# Which functions a change made faster or slower. It needs a C compiler, and root to see into the kernel.
# Open report.html or flamegraph.svg, in the result folder, with a browser.
version: 1
description: Where does a word counter's time go, before and after its hash table grows?
files: [subjects/words.c]

params: {words: 1000000}

workloads:
  count:
    setup: cc -O2 -g -DBUCKETS={{ buckets }} -o {{ tmp }}/words subjects/words.c
    command: "{{ tmp }}/words {{ words }}"

variants:
  small-table: {params: {buckets: 1024}}
  large-table: {params: {buckets: 1048576}}

diagnostics:
  hot: {type: cpu}

reports:
  - {plugin: table}
  - {plugin: html, output: report.html}
  - {plugin: flamegraph, output: flamegraph.svg}
