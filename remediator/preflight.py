"""Finds a missing permission ahead of time, rather than in the middle of an attempt."""

from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.permissions import (
    ACTIONS,
    ATTACH_CHECK_RIGHTS,
    ATTACHMENTS,
    DETACH,
    LEASES,
    STORAGE_AUDIT,
    Right,
    missing_privilege,
    remediator_rights,
)
from csi_ghost.settings import Settings
from remediator.observer import Observer


def missing_permissions(observer: Observer, settings: Settings) -> list[str] | Unknown:
    """A dry run needs no fence, no Lease and no right to change a VM."""
    is_live = not settings.remediator.dry_run
    missing = []
    to_check = ATTACH_CHECK_RIGHTS if settings.attach_check.tls_cert_file else ()
    for right in dict.fromkeys((*remediator_rights(settings.kubernetes.namespace), *to_check)):
        if is_live or not _is_for_a_write(right):
            allowed = or_unknown(observer.kube.allows, right)
            if isinstance(allowed, Unknown):
                return allowed
            if not allowed:
                missing.append(right.missing())
    puts_back = any(ACTIONS[name].sets_volumes for name in settings.remediator.actions)
    required = (DETACH, STORAGE_AUDIT) if puts_back else (DETACH,)
    for cluster in settings.clusters if is_live else ():
        proxmox = observer.proxmox(cluster.region)
        paths = or_unknown(proxmox.privileges)
        # A region that is down shows in the metrics. It must not make the others unready.
        if not isinstance(paths, Unknown):
            held = {privilege for its in paths.values() for privilege in its}
            missing += (missing_privilege(p, proxmox.identity) for p in required if p not in held)
    return missing


def _is_for_a_write(right: Right) -> bool:
    return right.resource == LEASES or (
        right.resource == ATTACHMENTS and right.verb not in ("get", "list")
    )
