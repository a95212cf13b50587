"""Released names, whose code is in `remediator._receiving.webhook`."""

from remediator._receiving.webhook import Webhook

__all__ = ["Webhook"]
