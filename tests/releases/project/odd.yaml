name: odd
agent: {path: skilled.py, retries: 1, trace_reads: true}
cases:
  - {name: files, turns: [A note], expect: {artifact: note.txt}, perturbations: [case]}
  - {name: crashes, turns: [Crash]}
