"""Runs packages, with numpy alone. It knows no layer and no graph, and asks a `Planner` for what it lacks."""
