"""What runs inside a worker. It is imported as the interpreter starts, so it imports little."""
