def is_brief(reply, case, turn):
    return len(reply) < 50


def has_turns(transcript):
    return bool(transcript.turns)
