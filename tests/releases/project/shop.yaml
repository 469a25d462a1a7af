name: shop
agent: {path: clerk.py, observe: true}
services: {"http://orders.invalid": orders.py}
judge: m
simulator: m
replay_ignore: '127\.0\.0\.1:\d+'
cases:
  - name: refunds
    category: money
    tags: [smoke]
    given: {receipts: 32}
    turns: [Refund A-17]
    expect:
      tool_called: {name: refund, arguments: {order: A-17}}
      state: {orders: {A-17: refunded}}
      state_unchanged_elsewhere: true
  - name: chats
    goal: Be greeted
    persona: A regular at the café
    criteria: The agent is polite
    sample_rate: 1
  - name: apologises
    known_failure: It never does
    turns:
      - {say: It broke, expect: {icontains: sorry}}
