def scatter(cast, workers, backend, **fields):
    """Leaves a guaranteed 1-GPU job on each of h100's two nodes, and lets llm ask for a whole one. Returns the jobs."""
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])
    first = cast.owner.submit(project="vision", pool="h100", name="secret plan", **fields)
    filler = cast.owner.submit(7)
    backend.settle(workers)
    second = cast.outsider.submit(project="ranking", name="secret plan", **fields)
    backend.settle(workers)
    cast.owner.act("cancel", filler)
    backend.settle(workers)
    return first, second
