"""Another name for `iclab.core.microbatches`."""

from iclab.core.microbatches import Loss, mean_loss

__all__ = ["Loss", "mean_loss"]
