# Starts at once, and needs no file of its own.
name: hello
project: vision
environment: python
command: [python3, -c, "import os; print('Hello from workload', os.environ['TURNWELL_WORKLOAD'])"]
resources: {gpus: 1}
