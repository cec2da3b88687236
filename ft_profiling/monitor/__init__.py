"""The agent's side of its workers: their progress, their deaths and their stalls."""
