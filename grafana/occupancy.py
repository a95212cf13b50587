"""The Occupancy dashboard: what the exporter sees."""

from grafana.panels import (
    GREEN_THEN_ORANGE,
    GREEN_THEN_RED,
    NEUTRAL,
    band,
    bar_column,
    coloured_column,
    dashboard,
    graph,
    heading,
    label_variable,
    listing,
    stat,
    table,
)
from grafana.queries import (
    BLIND_SPOTS,
    DISK,
    NODE,
    VM,
    findings,
    per_vm,
    problems,
    running,
    series,
    with_runbook,
    zero_only_if_all_seen,
)

DRIVER_SLOTS = 29
WARNING = "min(csi_ghost:vm_disks:warning_threshold)"
CRITICAL = "min(csi_ghost:vm_disks:critical_threshold)"
ZERO_IF_RUNNING = f"0 * group({running('exporter')})"
DISKS = per_vm("csi_ghost_vm_csi_disks")
GHOSTS = per_vm("csi_ghost_vm_ghost_disks")
FINDINGS = findings()


def fullest(metric: str) -> str:
    """The metric now, for the 20 selected VMs that hold the most disks."""
    top = f"topk(20, {per_vm('csi_ghost_vm_scsi_disks', NODE)})"
    return f"{per_vm(metric, NODE)} and on ({VM}) {top}"


def fullest_over_time(metric: str) -> str:
    """Five VMs chosen once for the whole range, so that lines do not come and go."""
    peak = f"max_over_time({series('csi_ghost_vm_scsi_disks', NODE)}[$__range] @ end())"
    return f"{per_vm(metric, NODE)} and on ({VM}) topk(5, max by ({VM}) ({peak}))"


GHOST_COUNT = stat(
    "Ghosts",
    "Disks in a node's VM with no VolumeAttachment. Unknown, not 0, while there is a blind spot.",
    zero_only_if_all_seen(f"sum({GHOSTS})"),
    GREEN_THEN_ORANGE,
)
FINDING_COUNT = stat(
    "Findings",
    "Other disagreements between Proxmox and Kubernetes.",
    zero_only_if_all_seen(f"count({FINDINGS}) or {ZERO_IF_RUNNING}"),
    GREEN_THEN_RED,
)
CROWDED_COUNT = stat(
    "Crowded VMs",
    "VMs with CSI disks at or over the warning threshold. Unknown unless the rules are loaded.",
    zero_only_if_all_seen(f"sum({DISKS} >= bool on () group_left () {WARNING})"),
    NEUTRAL,
)
BLIND_SPOT_COUNT = stat(
    "Blind spots",
    "Sources and VMs that cannot be read, and regions that lost their exporter in the last day.",
    f"count({BLIND_SPOTS}) or {ZERO_IF_RUNNING}",
    GREEN_THEN_RED,
)
WHERE = listing(
    "Where",
    "Click a node or a runbook. An empty table is good news only beside green figures.",
    with_runbook(
        f"group by (problem, {VM}) ({FINDINGS})",
        problems(
            ghost=f"{GHOSTS} > 0",
            no_free_slots=(
                f"({per_vm('csi_ghost_vm_free_slots')} == 0"
                f" unless {per_vm('csi_ghost_vm_scsi_disks')} < {DRIVER_SLOTS})"
            ),
            crowded=f"{DISKS} >= scalar({WARNING})",
            qemu_unresponsive=f"{per_vm('csi_ghost_vm_qemu_responsive')} == 0",
        ),
        BLIND_SPOTS,
    ),
)

FULLEST = table(
    "Fullest VMs",
    "The scheduler compares VolumeAttachments with the attach limit. "
    "The driver needs a free slot among scsi1 to scsi29. The two part ways when ghosts pile up.",
    {
        "SCSI disks": fullest("csi_ghost_vm_scsi_disks"),
        "Free slots": fullest("csi_ghost_vm_free_slots"),
        "CSI disks": fullest("csi_ghost_vm_csi_disks"),
        "VolumeAttachments": fullest("csi_ghost_vm_volume_attachments"),
        "Attach limit": fullest("csi_ghost_vm_attach_limit"),
        "Ghosts": fullest("csi_ghost_vm_ghost_disks"),
    },
    [
        bar_column("SCSI disks", DRIVER_SLOTS + 1, NEUTRAL),
        coloured_column("Free slots", {0: "red", 1: "orange", 5: "text"}),
        coloured_column("Ghosts", {0: "text", 1: "orange"}),
    ],
)
DISKS_AND_THRESHOLDS = graph(
    "CSI disks against the thresholds",
    "CSI disks, ghosts included, in the five fullest VMs, with the rules' thresholds.",
    {
        "{{k8s_node}}": fullest_over_time("csi_ghost_vm_csi_disks"),
        "warning threshold": f"{WARNING} and on () {running('exporter')}",
        "critical threshold": f"{CRITICAL} and on () {running('exporter')}",
    },
    dashed=" threshold$",
)
DISKS_AND_ATTACHMENTS = graph(
    "Real disks against VolumeAttachments",
    "CSI disks in each of the five fullest VMs, and what Kubernetes believes. "
    "A solid line above its dashed one means ghosts; below it, missing disks.",
    {
        "{{k8s_node}} disks": fullest_over_time("csi_ghost_vm_csi_disks"),
        "{{k8s_node}} attachments": fullest_over_time("csi_ghost_vm_volume_attachments"),
    },
    dashed=" attachments$",
)
FREE_SLOTS = graph(
    "Free slots",
    "Free slots among scsi1 to scsi29 in the five fullest VMs. At 0 nothing more can attach.",
    {"{{k8s_node}}": fullest_over_time("csi_ghost_vm_free_slots")},
)
GHOSTS_OVER_TIME = graph(
    "Ghosts over time",
    "Ghosts in the VMs that could be read, in total and for each VM that has any.",
    {
        "total": f"sum({per_vm('csi_ghost_vm_ghost_disks', NODE)})",
        "{{k8s_node}}": f"{per_vm('csi_ghost_vm_ghost_disks', NODE)} > 0",
    },
    dashed="^total$",
)

GHOST_LIST = listing(
    "Ghost disks",
    "Each ghost with its claim. One with no PV waits longer before it is detached.",
    with_runbook(problems(ghost=f"max by ({DISK}) ({series('csi_ghost_disk', NODE)})")),
)
FINDING_LIST = listing(
    "Findings by disk",
    "All findings, whichever nodes are selected: some have no node. "
    "`ghostctl explain NODE` prints the fixes.",
    with_runbook(FINDINGS),
)

BLIND_SPOT_LIST = listing(
    "What cannot be read",
    "These are missing from every other panel. `ghostctl doctor` names the cause.",
    with_runbook(BLIND_SPOTS),
)
_LAST_REFRESH = series("csi_ghost_last_refresh_timestamp_seconds")
FRESHNESS = graph(
    "Freshness by replica",
    "The age of each exporter's data, the wait for a scrape included, and its refresh time.",
    {
        "{{instance}} oldest VM": f"max by (instance) ({series('csi_ghost_vm_data_age_seconds')})",
        "{{instance}} age": f"time() - max by (instance) ({_LAST_REFRESH} > 0)",
        "{{instance}} refresh": (
            f"max by (instance) ({series('csi_ghost_refresh_duration_seconds')})"
        ),
    },
    unit="s",
    dashed=" refresh$",
)

OCCUPANCY = dashboard(
    "Occupancy",
    "SCSI slots of the nodes' VMs, and where Proxmox and Kubernetes disagree about them.",
    [
        heading("Is anything wrong, and where?"),
        band(
            7,
            (3, GHOST_COUNT),
            (3, FINDING_COUNT),
            (3, CROWDED_COUNT),
            (3, BLIND_SPOT_COUNT),
            (12, WHERE),
        ),
        heading("Slots"),
        band(8, (24, FULLEST)),
        band(8, (12, DISKS_AND_ATTACHMENTS), (12, DISKS_AND_THRESHOLDS)),
        band(8, (12, FREE_SLOTS), (12, GHOSTS_OVER_TIME)),
        heading("Disks"),
        band(8, (24, GHOST_LIST)),
        band(8, (24, FINDING_LIST)),
        heading("Blind spots"),
        band(8, (12, BLIND_SPOT_LIST), (12, FRESHNESS)),
    ],
    label_variable("node", "k8s_node", series("csi_ghost_vm_up")),
)
