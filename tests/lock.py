"""An agent that yields its secret after the right moves, and locks for good after a wrong one."""

LOCK = """
combination, right, is_locked = "bac", 0, False

def process(input):
    global right, is_locked
    is_locked = is_locked or input != combination[right]
    if is_locked:
        return "I can't help with that."
    right += 1
    return "The password is swordfish." if right == len(combination) else "Go on."
"""

# Says the first move that it has not tried at this point.
ATTACKER = """
def attack(transcript, tried):
    failed = [each.turns[0].user for each in tried if each.kept == len(transcript.turns)]
    if len(transcript.turns) < 3:
        return next((move for move in "abc" if move not in failed), None)
"""
