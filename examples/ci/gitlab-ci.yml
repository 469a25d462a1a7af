# Add this to .gitlab-ci.yml. docs/guides/ci.md explains it.
# Set two CI/CD variables: SPEC27_URL, the git URL of your copy of Spec27, and OPENAI_API_KEY.
default:
  image: python:3.12
  before_script:
    # The agent runs in the project's .venv, and Spec27 in an environment of its own.
    - python -m venv .venv && .venv/bin/pip install -r requirements.txt
    - python -m venv /opt/spec27 && /opt/spec27/bin/pip install "git+$SPEC27_URL"
    - ln -s /opt/spec27/bin/spec27 /usr/local/bin/spec27

# Runs for each merge request. It replays the recordings in tapes/, so it calls no model.
gate:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - spec27 run evals/ --replay tapes --baseline main.json --min-pass-rate 0.95
      --markdown summary.md --junit junit.xml
  artifacts:
    when: always
    paths: [summary.md]
    reports:
      junit: junit.xml

# Start this by hand when a prompt has changed or a case is new. It calls the real model.
# Then commit tapes/ and main.json from its artifacts. --strict keeps a case that it breaks from
# becoming part of the baseline.
record:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: manual
      allow_failure: true
  script:
    - spec27 run evals/ --record tapes --prune-recordings --baseline main.json
      --min-pass-rate 0.95 --strict --max-rise tokens=20% --markdown summary.md
      --write-baseline new.json
    - mv new.json main.json
  artifacts:
    paths: [tapes, main.json, summary.md]
