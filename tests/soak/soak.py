"""`make soak`: soak.py CONVERSATIONS KILLS [SEED]"""

import random
import sys

import anyio
from killing import kill_and_resume
from storm import storm

from worlds import WorldStorm

if __name__ == "__main__":
    conversations, kills, seed, *_ = *map(int, sys.argv[1:]), random.randrange(10**6)
    print("Seed", seed, flush=True)
    anyio.run(storm, conversations, seed)
    print("With worlds and the gateway:", flush=True)
    anyio.run(storm, conversations // 10, seed, WorldStorm)
    kill_and_resume(kills, seed)
