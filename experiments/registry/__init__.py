"""The model registry: named models, whose versions keep a checkpoint or artifacts for good. Start with `services`.

These modules may import this app's models, specs, `metrics` and `services.downloads`, and the apps below.
"""
