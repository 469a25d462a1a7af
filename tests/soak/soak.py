"""`make soak`: soak.py CONVERSATIONS KILLS [SEED]"""

import random
import sys
from pathlib import Path

import anyio

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent))
    from killing import kill_and_resume
    from storm import storm
    from surroundings import CleanedStorm, CrowdedStorm, through_outages

    from worlds import WorldStorm

    conversations, kills, seed, *_ = *map(int, sys.argv[1:]), random.randrange(10**6)
    print("Seed", seed, flush=True)
    anyio.run(storm, conversations, seed)
    print("With worlds and the gateway:", flush=True)
    anyio.run(storm, conversations // 10, seed, WorldStorm)
    print("With a cleaner of temporary files:", flush=True)
    anyio.run(storm, conversations // 5, seed, CleanedStorm)
    kill_and_resume(kills, seed)
    through_outages(kills // 2, seed)
    print("With 128 descriptors:", flush=True)
    CrowdedStorm.limit_this_process()  # Last, since it cannot be undone.
    anyio.run(storm, conversations // 5, seed, CrowdedStorm)
