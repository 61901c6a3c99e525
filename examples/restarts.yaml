# Fails on its first attempt, and succeeds on its second.
name: flaky
project: vision
environment: python
command:
  - python3
  - -c
  - |
    import os, sys
    if os.environ["TURNWELL_ATTEMPT"] == "1":
        sys.exit("The first attempt fails on purpose.")
    print("The second attempt works.")
max_restarts: 1
