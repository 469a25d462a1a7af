agent:
  path: a2a_client.py
  env: {A2A_URL: "http://localhost:9999"}
  # secrets: [A2A_TOKEN]
cases:
  - name: answers-each-turn
    turns:
      - say: Hello
        expect: {regex: '\S'}
      - say: What can you help me with?
        expect: {regex: '\S'}
