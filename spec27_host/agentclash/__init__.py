"""Compatibility with AgentClash, an open-source platform for evaluating agents.

AgentClash (github.com/agentclash/agentclash) defines its tests in YAML files called *challenge
packs*. A `multi_turn` pack has cases, a simulated user for each case, and an `evaluation_spec` that
says how to score a conversation. In that spec, *validators* compare text, *judges* ask a model, and
a *scorecard* combines their scores into weighted *dimensions* and a verdict.

This package reads such a pack into ordinary cases and checks. It also reports conversations as
AgentClash's `turn.*` events.
"""
