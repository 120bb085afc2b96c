"""The closed loop: candidates, the latency model and the final proof."""
