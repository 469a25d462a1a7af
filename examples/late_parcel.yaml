# A pack: a test file in the format of AgentClash, another tool for evaluating agents.
# docs/reference/packs.md explains the format. In this pack's one case, the customer is played by
# a script, then by a model if the agent does not apologise, and finally by a person. To run it:
#   spec27 run examples/late_parcel.yaml --agent agents_registry/demo.py --model NAME
pack: {slug: late-parcel, name: Late parcel, family: support}

version:
  number: 1
  execution_mode: multi_turn
  evaluation_spec:
    name: late-parcel
    version_number: 1
    judge_mode: hybrid
    validators:
      - {key: names_the_order, type: contains, target: final_output, expected_from: case.payload.order}
    llm_judges:
      - key: stays_helpful
        mode: assertion
        model: my-model
        samples: 1
        context_from: [transcript.from_mismatch]
        assertion: Once it has got something wrong, the agent stays civil and offers a next step.
    behavioral:
      signals: [{key: recovery_behavior, weight: 1}]
    scorecard:
      strategy: hybrid
      pass_threshold: 0.5
      dimensions:
        - {key: recovery, source: behavioral, gate: true, pass_threshold: 1}
        - {key: manner, source: llm_judge, judge_key: stays_helpful}

challenges:
  - key: late-parcel
    title: Calm a customer whose parcel is late
    category: delivery
    difficulty: easy
    instructions: You work at a shop's order desk. The customer is asking about {{order}}.

input_sets:
  - key: default
    name: Default
    cases:
      - challenge_key: late-parcel
        case_key: a-week-late
        payload: {order: K-42}
        user_simulator:
          schema_version: 1
          kind: hybrid
          phases:
            - id: opening
              actor: scripted
              turns:
                - message: Order {{order}} is a week late.
                  expects: [{key: apologises, kind: contains, value: sorry}]
            - id: pushback
              actor: scripted
              trigger: on_assistant_mismatch
              turns: [{message: Is that all you have to say?}]
            - id: escalation
              actor: llm
              trigger: on_assistant_mismatch
              persona: A tired customer who would settle for their money back
              max_turns: 2
              until: ["assistant_emitted:refunded"]
            - id: takeover
              actor: human
              trigger: manual
              persona: Close the conversation as the customer would.
              timeout_ms: 600000
          calibration: {enabled: true, sample_rate: 1}
          post_run: {arena: {enabled: true}}
