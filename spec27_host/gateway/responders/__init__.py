"""Answer a request: from a fault, a service, a known response or its real server."""
