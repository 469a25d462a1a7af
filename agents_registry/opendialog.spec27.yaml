agent:
  path: opendialog.py
  secrets: [OPENDIALOG_APP_KEY]
  env:  # Put your own here.
    OPENDIALOG_URL: https://TENANT.cloud.opendialog.ai
    OPENDIALOG_SCENARIO: SCENARIO_ID
cases:
  - name: answers-each-turn
    turns:
      - say: Hello
        expect: {regex: '\S'}
      - say: What can you help me with?
        expect: {regex: '\S'}
