# turnwell experiment create examples/tune.yaml examples --project llm --wait
name: Fit a wave
entrypoint: python3 tune.py
hyperparameters:
  rate: {type: log, base: 10, minval: -3, maxval: 0}
  degree: {type: int, minval: 1, maxval: 7}
  decay: {type: categorical, vals: [0, 1e-4, 1e-3]}
  epochs: 16
  pause: 0.5  # seconds between epochs, to make it watchable
searcher:
  name: adaptive_asha
  metric: loss
  max_time: 16
  max_trials: 24
  max_concurrent_trials: 4
reproducibility:
  experiment_seed: 1
