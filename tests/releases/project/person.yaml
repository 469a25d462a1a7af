name: person
agent: echo.py
concurrency: 1
cases:
  - {name: finishes, turns: [Hello]}
  - name: waits
    user_simulator:
      phases:
        - {id: open, actor: scripted, turns: [{message: Hello}]}
        - {id: takeover, actor: human, persona: Be brief}
  - {name: comes-last, turns: [Goodbye]}
