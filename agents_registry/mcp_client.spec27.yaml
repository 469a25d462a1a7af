agent:
  path: mcp_client.py
  secrets: [OPENAI_API_KEY]
  env:  # Put your own here.
    MODEL: MODEL_NAME
    OPENAI_BASE_URL: https://api.openai.com/v1
    MCP_SERVER: python server.py
cases:  # This one is for a server with a look_up_order tool.
  - name: looks-up-an-order
    turns:
      - My order is A-17.
      - say: Where is it?
        expect: {contains: shipped}
    expect:
      tool_called: {name: look_up_order, arguments: {order: A-17}}
