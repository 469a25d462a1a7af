name: pair
agent: [echo.py, shout.py]
arena: true
cases:
  - {name: greets, turns: [Hello, Thank you], expect: {contains: you}}
  - {name: counts, turns: ["12"]}
