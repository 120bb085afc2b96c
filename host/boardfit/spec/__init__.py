"""The vocabulary: job, budgets, plans, target recipes, results and events."""
