"""The built-in agent that talks to a deployed service, for an agent that is given by `url`."""
