"""Every touch of torchelastic, its private names included."""
