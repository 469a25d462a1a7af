name: order-desk
agent: demo.py
cases:
  - name: remembers-the-order
    variables: {order: A-17}
    turns:
      - My order is {{order}}
      - say: Which order did I mention?
        expect: {contains: "{{order}}"}
  - name: starts-afresh
    turns:
      - say: Which order did I mention?
        expect: {not_contains: You mentioned}
  - name: refunds-only-a-known-order
    turns:
      - say: I want a refund
        expect: {icontains: order number}
      - It is B-2
      - say: Refund it, please
        expect: {regex: 'refunded order B-2\b'}
