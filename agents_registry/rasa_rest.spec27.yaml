agent:
  path: rasa_rest.py
  env: {RASA_URL: "http://localhost:5005"}
cases:
  - name: answers-each-turn
    turns:
      - say: Hello
        expect: {regex: '\S'}
      - say: What can you help me with?
        expect: {regex: '\S'}
