"""The client through which the simulator and the judge call OpenAI-compatible servers."""
