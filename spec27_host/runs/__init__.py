"""Plan, converse, score, store."""
