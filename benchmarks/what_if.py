"""Times what-if replays over the large site that `pages.py --keep` leaves. By default they reach all four pools.

eval "$(bin/services up)"; .venv/bin/python benchmarks/what_if.py 7d 30d quarter
"""

import argparse
import resource
import time

from pages import start_django


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("periods", nargs="+", help="such as 7d. With `quarter`, each pool gets 16 more GPUs instead")
    parser.add_argument("--pools", nargs="+", default=["h100", "a100"], help="those that lose half their nodes")
    options = parser.parse_args()
    start_django()
    for period in options.periods:
        measure(period, options.pools)


def measure(period: str, pool_names: list[str]) -> None:
    from portal.whatif.runner import run_what_if
    from portal.whatif.services import create_what_if
    from portal.whatif.specs import WhatIfSpec
    from tenants.auth.principal import Principal
    from tenants.models import Account

    administrator = Principal.of(Account.objects.get(name="admin@test.example"))
    document: dict[str, object] = {"last": period, "pools": [{"name": name, "nodes": 125} for name in pool_names]}
    if period == "quarter":
        document = {"last_quarter": True, "pools": [{"name": name, "more_gpus": 16} for name in pool_names]}
    what_if = create_what_if(administrator, WhatIfSpec.parse(document))
    began = time.perf_counter()
    worker_before = time.process_time()
    replay_before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_what_if(what_if.pk)
    replay = resource.getrusage(resource.RUSAGE_CHILDREN)
    what_if.refresh_from_db()
    assert what_if.answer, what_if.error
    print(
        f"{period}: {what_if.answer['before']['jobs']:,} jobs in {time.perf_counter() - began:.1f} s. "
        f"Processor time: {time.process_time() - worker_before:.1f} s in the worker, and "
        f"{replay.ru_utime + replay.ru_stime - replay_before.ru_utime - replay_before.ru_stime:.1f} s in the replay, "
        f"which has at most {replay.ru_maxrss / 1024:.0f} MiB.\n{what_if.conclusion}",
        flush=True,
    )


if __name__ == "__main__":
    main()
