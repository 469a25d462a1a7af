agent:
  path: openai_chat.py
  secrets: [OPENAI_API_KEY]
  env:  # Put your own here.
    MODEL: MODEL_NAME
    OPENAI_BASE_URL: https://api.openai.com/v1
cases:
  - name: remembers-a-name
    turns:
      - My name is Ada.
      - say: What is my name?
        expect: {contains: Ada}
