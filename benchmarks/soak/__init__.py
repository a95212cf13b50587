"""The soak: both services, with fast timers, through churn and one fault after another.

Its checks wait for a state rather than for a time, so they hold on a busy machine too.
"""
