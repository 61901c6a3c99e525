# Runs train.py for about ten seconds. The demo's `examples` environment works in its copy of this folder.
name: circle classifier
project: vision
environment: examples
command: python train.py
args: [--epochs, 20]
resources: {gpus: 2}
time_limit: 5m
