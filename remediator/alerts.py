"""Released names, whose code is in `remediator._receiving.alerts`."""

from remediator._receiving.alerts import ALERT_NAME, Notification, parse_notification

__all__ = ["ALERT_NAME", "Notification", "parse_notification"]
