"""All that knows distributed: tasks on workers, local clusters, the dashboard."""
