# csi-ghost through Argo CD. Put in the chart's address from the release notes, less oci:// and the
# chart's name. Make the namespace and all three Secrets as docs/install.md says.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: csi-ghost
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: csi-ghost
  source:
    repoURL: registry.example.com/charts
    chart: csi-ghost
    targetRevision: 0.3.0
    helm:
      valuesObject:
        dryRun: true
        exporter:
          existingSecret: proxmox-exporter
        remediator:
          existingSecret: proxmox-remediator
          # Argo CD cannot look up a token that the chart made, and would change it at every render.
          webhookToken: {existingSecret: own-webhook-token}
        # Nor can it look up the chart's certificate. Without cert-manager, set this tls's
        # existingSecret and caBundle.
        attachCheck:
          tls:
            certManager: {enabled: true}
        # Needs the Prometheus Operator's CRDs.
        monitoring:
          labels: {release: kube-prometheus-stack}
          serviceMonitor: {enabled: true}
          prometheusRule: {enabled: true}
          alertmanagerConfig: {enabled: true}
          dashboards: {enabled: true}
  syncPolicy:
    automated: {prune: true}
