"""Graphs and profiles in other tools' formats."""
