"""Environment variables, as the lowest layer of the settings."""

from collections.abc import Mapping

from csi_ghost.settings.value import Value

VARIABLES = {
    "clusters": {
        "region": "PVE_REGION",
        "url": "PVE_URL",
        "token_id": "PVE_TOKEN_ID",
        "token_secret": "PVE_TOKEN_SECRET",
        "ca_file": "PVE_CA_FILE",
        "fingerprint": "PVE_FINGERPRINT",
        "insecure": "PVE_INSECURE",
    },
    "kubernetes": {"namespace": "CSI_GHOST_NAMESPACE"},
    "exporter": {"page_access": "CSI_GHOST_PAGE_ACCESS"},
    "remediator": {
        "dry_run": "DRY_RUN",
        "max_detaches": "MAX_DETACH",
        "webhook_token_file": "CSI_GHOST_WEBHOOK_TOKEN_FILE",
    },
}


def variable(environ: Mapping[str, str], name: str) -> Value:
    return Value(environ.get(name, "").strip() or None, name, "")


def read_environment(environ: Mapping[str, str]) -> Value:
    sections = {
        section: Value({key: variable(environ, name) for key, name in names.items()}, "", "")
        for section, names in VARIABLES.items()
    }
    cluster = sections.pop("clusters")
    if any(value.content for value in cluster.entries().values()):
        unnamed = Value({"region": Value("default", "PVE_REGION", "")}, "", "")
        sections["clusters"] = Value([unnamed.overlaid(cluster)], "", "")
    return Value(sections, "", "")
