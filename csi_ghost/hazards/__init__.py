"""One home for each safety question. Guards, advice, `doctor` and `can-drain` all ask here.

Every function is pure: it reads nothing and has no clock. Most return all the `Hazard`s that
apply, in the order in which the guards report them. No hazard means that it is safe.
"""
