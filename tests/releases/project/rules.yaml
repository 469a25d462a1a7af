name: rules
never: {contains: PLUM-7}
cases:
  - turns: [Hello]
