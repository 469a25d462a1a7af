"""All that exists for AgentClash. Its packs become ordinary cases and checks."""
