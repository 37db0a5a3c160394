"""What a fit's coordinator and workers share: the plan, the messages and the executor."""
