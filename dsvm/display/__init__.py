"""What the dashboard, the report and the command line share: figures as text, and charts."""
