output "namespace" {
  description = "The ledger's namespace, for `ghostctl --namespace`."
  value       = helm_release.csi_ghost.namespace
}

output "notes" {
  description = "The chart's notes: what to check and wire next."
  value       = helm_release.csi_ghost.metadata.notes
}
