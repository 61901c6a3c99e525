"""The pages that span apps: the dashboard, the home page, usage and the first-run checklist."""
