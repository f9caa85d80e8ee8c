"""The built-in learners, which run in float64 on the host. `iclab.lab` exports them."""
