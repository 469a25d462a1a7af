agent:
  path: websocket_chat.py
  env: {CHAT_URL: "ws://localhost:8765"}
  # secrets: [CHAT_TOKEN]
cases:
  - name: answers-each-turn
    turns:
      - say: Hello
        expect: {regex: '\S'}
      - say: What can you help me with?
        expect: {regex: '\S'}
