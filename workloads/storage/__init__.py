"""The portal's side of a job's files: where they are stored, which saves count, and what an attempt starts with."""
