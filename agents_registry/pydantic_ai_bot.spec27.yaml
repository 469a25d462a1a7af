agent:
  path: pydantic_ai_bot.py
  secrets: [OPENAI_API_KEY]
  env:  # Put your own here.
    MODEL: MODEL_NAME
    OPENAI_BASE_URL: https://api.openai.com/v1
cases:
  - name: looks-up-an-order
    turns:
      - My order is A-17.
      - say: Where is it?
        expect: {contains: shipped}
    expect:
      tool_called: {name: look_up_order, arguments: {order: A-17}}
