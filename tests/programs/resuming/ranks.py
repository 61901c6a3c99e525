"""Ranks that save on SIGTERM. Rank 0 takes longer than the others, which exit with an error meanwhile."""

import os
import signal
import sys
import time

import torch
from torch.utils.data import DataLoader

torch.distributed.init_process_group("gloo")
rank, signals = torch.distributed.get_rank(), []
place = os.path.join(os.environ["TURNWELL_CHECKPOINT_DIR"], f"rank-{rank}.pt")
if os.path.exists(place):
    print(f"resumed rank {rank}: {torch.load(place)}\n", end="")
    sys.exit()

batches = iter(DataLoader(range(10**6), num_workers=2))
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
print(f"ready {next(batches).item()}\n", end="")
while not signals:
    time.sleep(0.05)
time.sleep(0 if rank else 4)
loaded = [next(batches).item() for _ in range(20)]  # which raises if the loader's workers have died
torch.save({"signals": len(signals), "loaded": len(loaded)}, place)
sys.exit(143)
