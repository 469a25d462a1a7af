# Save this as .github/workflows/evals.yml. docs/guides/ci.md explains it.
name: Evals

on:
  pull_request:
  workflow_dispatch:

env:
  # A repository variable: the git URL of your copy of Spec27.
  SPEC27_URL: ${{ vars.SPEC27_URL }}

# The agent runs in the project's .venv, and Spec27 in an environment of its own.
jobs:
  # Runs for each pull request. It replays the recordings in tapes/, so it needs no key and calls no model.
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m venv .venv && .venv/bin/pip install -r requirements.txt
      - run: pipx install "git+$SPEC27_URL"
      - run: >-
          spec27 run evals/ --replay tapes --baseline main.json --min-pass-rate 0.95
          --markdown "$GITHUB_STEP_SUMMARY" --junit junit.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: junit.xml

  # Start this by hand on a branch that changes a prompt or adds a case. It calls the real model,
  # and commits new recordings and a new baseline. --strict keeps a case that it breaks from
  # becoming part of that baseline.
  record:
    if: github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m venv .venv && .venv/bin/pip install -r requirements.txt
      - run: pipx install "git+$SPEC27_URL"
      - run: >-
          spec27 run evals/ --record tapes --prune-recordings --baseline main.json
          --min-pass-rate 0.95 --strict --max-rise tokens=20% --markdown "$GITHUB_STEP_SUMMARY"
          --write-baseline new.json
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      # This step runs only if the live run above passed. A push with GITHUB_TOKEN starts no new
      # workflow, so close and reopen the pull request afterwards to run the gate.
      - run: |
          mv new.json main.json
          git add tapes main.json
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" commit -m "Record the evals again"
          git push
