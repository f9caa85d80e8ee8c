"""The built-in priors. `iclab.lab` exports them."""
