"""Stands in for a trainer: it has a data loader, and takes a while to save on SIGTERM. It ends once it has resumed."""

import multiprocessing
import os
import signal
import sys
import time

rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("RANK") or os.environ["TURNWELL_WORKER"]
folder = sys.argv[1] if sys.argv[1:] else os.environ["TURNWELL_CHECKPOINT_DIR"]
if os.path.isdir(f"{folder}/last"):
    shards = sorted(os.listdir(f"{folder}/last"))
    print("resumed", *(open(f"{folder}/last/{name}").read() for name in shards), sep="|")  # noqa: SIM115
    sys.exit()

loader = multiprocessing.Process(target=time.sleep, args=[999], daemon=True)
loader.start()
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
print("ready", flush=True)
while not signals:
    time.sleep(0.05)
time.sleep(float(os.environ.get("SAVE_TAKES", 1)) * (1 if rank == "0" else 0.1))
state = f"rank {rank}, {len(signals)} signal, loader {'alive' if loader.is_alive() else 'dead'}"
os.makedirs(f"{folder}/last", exist_ok=True)
with open(f"{folder}/last/rank-{rank}", "w") as file:
    file.write(state)
print("saved", state, flush=True)
loader.kill()
sys.exit(143)
