"""Plan a run, play and score its conversations, and resume, rescore, compare or gate it."""
