agent:
  path: openrouter.py
  secrets: [OPENROUTER_API_KEY]
  env: {OPENROUTER_MODEL: openrouter/auto}
cases:
  - name: remembers-a-name
    turns:
      - My name is Ada.
      - say: What is my name?
        expect: {contains: Ada}
