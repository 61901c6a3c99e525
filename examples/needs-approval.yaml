# Project llm wants approval above 4 GPUs, from somebody other than the requester.
name: long run
project: llm
environment: examples
args: [--epochs, 120]
resources: h100-8g
