"""Agents, hosts and conversations: processes, pipes, deadlines, limits and logs."""
