"""The pages and API routes of waste and demand. `workloads/accounting/waste/` works out their figures."""
