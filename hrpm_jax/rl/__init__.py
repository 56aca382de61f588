"""Parts of reinforcement learning that know nothing of trading."""
