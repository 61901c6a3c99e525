"""The files in volumes and buckets."""
