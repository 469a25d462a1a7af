# The keys of agents, services and models.
$schema: spec.schema.json
name: agents
description: Every setting.
trials: 2
concurrency: 3
token_budget: 1000
replay_ignore: ['\d{4}-\d\d-\d\d']
agent:
  - name: local
    path: echo.py
    function: process
    root: .
    timeout: 5
    load_timeout: 30
    python: python3
    secrets: [SHOP_KEY]
    env: {MODE: test}
    env_file: settings.txt
    memory: 512
    disk: 64
    processes: 8
    max_message: 1
    max_transcript: 8
    allow_hosts: [model.invalid]
    allow_read: [policy.md]
    allow_write: [.]
    hide: [log.jsonl]
    isolation: auto
    no_preload: true
    keep_scratch: true
    trace_reads: true
    observe: true
    token_limit: 500
    replay_ignore: TICKET-\w+
    repeatable: true
    retries: 1
    restarts: 1
    rate_limit: 600
    fixture: own_fixture.py
    services:
      http://orders.invalid:
        path: orders.py
        function: app
        root: .
        python: python3
        env: {MODE: test}
        timeout: 5
        load_timeout: 30
        memory: 256
        disk: 16
        processes: 4
        allow_hosts: [model.invalid]
        allow_read: [policy.md]
        hide: [log.jsonl]
        no_preload: true
        trace_reads: true
      http://stock.invalid: {path: orders.py, network: none}
      http://rates.invalid:
        replies:
          - {method: GET, path: /eur, json: {rate: 1.1}}
          - {path: /old/*, status: 410, text: Gone, headers: {Retry-After: 60}}
  - {name: offline, path: shout.py, network: none, node: node}
  - {name: chat-api, url: "http://model.invalid/v1", protocol: openai, model: m}
  - name: json-api
    url: http://model.invalid/chat
    protocol: json
    headers: {X-Team: support}
    request: {text: "{{input}}", thread: "{{session}}"}
    reply: answer.text
    session: thread
simulator: &model
  model: m
  base_url: http://model.invalid/v1
  api_key_env: SHOP_KEY
  headers: {X-Team: support}
  query: {api-version: "1"}
  temperature: 0
  top_p: 0.9
  seed: 1
  max_tokens: 100
  max_completion_tokens: 100
  reasoning_effort: low
  extra_body: {top_k: 5}
  timeout: 10
  retries: 2
  price: {input: 0.15, output: 0.6}
judge:
  <<: *model
  votes: 3
  guidance: A voucher is not a refund.
cases:
  - goal: Get a refund
