"""The attach check: an admission webhook that judges each attach before a pod may mount it."""
