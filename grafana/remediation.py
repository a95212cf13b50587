"""The Remediation dashboard: what the remediator does, and why it holds back.

Replicas share one ledger and report the same gauges, but each counts its own attempts and
webhook calls. So gauges are reduced with max or min, and counters are summed.
"""

from grafana.panels import (
    GREEN_THEN_ORANGE,
    GREEN_THEN_RED,
    NEUTRAL,
    band,
    coloured_column,
    dashboard,
    graph,
    heading,
    listing,
    stat,
    table,
)
from grafana.queries import (
    findings,
    per_vm,
    problems,
    remediation_problems,
    running,
    series,
    with_runbook,
)

SOURCES = f"min by (source, pve_cluster) ({series('csi_ghost_remediator_source_up')})"
LAST_PASS = series("csi_ghost_remediator_last_pass_timestamp_seconds")
HOLDS = f"max by (reason) ({series('csi_ghost_held_disks')})"
# Summed within a replica: two may hold one disk for different reasons.
ALL_HOLDS = f"max(sum by (job, instance) ({series('csi_ghost_held_disks')}))"
ACTION_HOLDS = f"max by (action, reason) ({series('csi_ghost_action_holds')})"
BUDGET = f"min({series('csi_ghost_budget_remaining')})"
DRY_RUN = f"min({series('csi_ghost_dry_run')})"
# The limit of CsiGhostRemediatorStale.
STALE_SECONDS = 600
_ATTACH_REFUSED = 'kind="attach_refused"'
_QUARANTINED = 'kind="quarantined_slot"'


def attempts_in_range(outcomes: str) -> str:
    """increase() misses what a new process counted before its first scrape, so add that."""
    counter = series("csi_ghost_detaches_total", f'outcome=~"{outcomes}"')
    increase = f"increase({counter}[$__range])"
    young = f"time() - {series('process_start_time_seconds')} < $__range_s"
    since_start = f"({counter} unless {increase} > {counter}) and ignoring (outcome) {young}"
    return f"round(sum(({since_start}) or {increase}))"


def zero_only_if_running(count: str) -> str:
    """A range outlives the remediator, and its old zero would stay green."""
    return f"({count}) > 0\nor (({count}) and on () {running('remediator')})"


STATE = stat(
    "Remediator",
    "Working when every replica can read all its sources and has finished a pass in 10 minutes.",
    f"min({SOURCES}) * (time() - min({LAST_PASS}) <= bool {STALE_SECONDS})",
    {0: "red", 1: "green"},
    words={0: "Stuck", 1: "Working"},
)
MODE = stat(
    "Mode",
    "In a dry run nothing is changed. Live when any replica may act.",
    DRY_RUN,
    {0: "blue", 1: "yellow"},
    words={0: "Live", 1: "Dry run"},
)
HELD = stat(
    "Held",
    "Ghosts that an alert asked about and a guard holds. Unknown, not 0, while a source is down.",
    f"{ALL_HOLDS} > 0 or ({ALL_HOLDS} unless on () {SOURCES} == 0)",
    GREEN_THEN_ORANGE,
)
BAD_ATTEMPTS = stat(
    "Bad detaches",
    "Attempts in the time range that failed or whose outcome is unknown.",
    zero_only_if_running(attempts_in_range("failed|unknown")),
    GREEN_THEN_RED,
)
WHERE = listing(
    "Where",
    "Exposed slots, failed actions, VMs with ghosts, reasons for holds, and unreadable sources. "
    "`ghostctl status` ties each hold to its disk.",
    with_runbook(
        remediation_problems(),
        problems(
            ghost=f"{per_vm('csi_ghost_vm_ghost_disks')} > 0",
            held=f"{HOLDS} > 0 or {ACTION_HOLDS} > 0",
            remediator_blind=f"{SOURCES} == 0",
        ),
    ),
)

DETACHED = stat(
    "Detached",
    "Ghosts that the remediator detached in the time range. Those of `ghostctl` are not counted.",
    attempts_in_range("detached"),
    NEUTRAL,
)
OUTCOMES = graph(
    "Outcomes",
    "Attempts per step. `rejected` means that Proxmox wrote nothing, and costs no budget.",
    {
        "{{outcome}}": (
            f"sum by (outcome) (increase({series('csi_ghost_detaches_total')}[$__rate_interval]))"
        )
    },
)
HOLDS_BY_REASON = graph(
    "Holds by reason",
    "Each held ghost counts under its most pressing reason. docs/safety.md explains them.",
    {"{{reason}}": f"{HOLDS} > 0", "total": ALL_HOLDS},
    dashed="^total$",
)

ACTIONS = table(
    "Actions",
    "Whether `remediator.actions` lists each action, and the attempts left under its own cap.",
    {
        "Listed": f"max by (action) ({series('csi_ghost_action_enabled')})",
        "Budget left": f"min by (action) ({series('csi_ghost_action_budget_remaining')})",
    },
    [coloured_column("Budget left", {0: "orange", 1: "text"})],
)
_ATTEMPTS = f"increase({series('csi_ghost_actions_total')}[$__rate_interval])"
ACTION_OUTCOMES = graph(
    "Outcomes by action",
    "Attempts of every action per step. `ghostctl history` has each with its node and claim.",
    {
        "{{action}} {{outcome}}": f"sum by (action, outcome) ({_ATTEMPTS}) > 0",
        "total": f"sum({_ATTEMPTS})",
    },
    dashed="^total$",
)
HOLDS_BY_ACTION = graph(
    "Holds by action",
    "What reattach, quarantine and limit were asked for and a guard holds, by reason.",
    {"{{action}} {{reason}}": f"{ACTION_HOLDS} > 0"},
)
LOWERED_LIMITS = graph(
    "Lowered limits and quarantined slots",
    "What the actions have left in place. Each goes by itself once its cause is gone.",
    {
        "{{k8s_node}} limit lowered by": (
            f"{per_vm('csi_ghost_vm_original_attach_limit')}"
            f" - {per_vm('csi_ghost_vm_attach_limit')} > 0"
        ),
        "{{k8s_node}} quarantined slots": f"count by (k8s_node) ({findings(_QUARANTINED)})",
    },
)


def _attaches(metric: str) -> str:
    return f"increase({series(metric)}[$__rate_interval])"


ATTACH_VERDICTS = graph(
    "Attach checks",
    "Verdicts per step; each retry of a refused attach counts. `unchecked` passed with no "
    "judgement, and attaches that completed beyond those passed never reached the check.",
    {
        "{{verdict}}": f"sum by (verdict) ({_attaches('csi_ghost_attach_checks_total')})",
        "completed": f"max({_attaches('csi_ghost_attaches_seen_total')})",
    },
    dashed="^completed$",
)
REFUSED_ATTACHES = graph(
    "Refused attaches, by node",
    "Volumes whose pods wait because the slot is not sound. `ghostctl explain` says why.",
    {"{{k8s_node}}": f"count by (k8s_node) ({findings(_ATTACH_REFUSED)})"},
)

BUDGET_LEFT = stat(
    "Budget left",
    "Attempts left in the window, over all replicas and `ghostctl`. Unknown without the ledger.",
    BUDGET,
    {0: "orange", 1: "green"},
)
BUDGET_OVER_TIME = graph(
    "Budget",
    "Attempts left against the cap. Work over the cap resumes by itself as attempts age out.",
    {"left": BUDGET, "cap": f"max({series('csi_ghost_budget_limit')})"},
    dashed="^cap$",
)
REQUESTS = graph(
    "Open requests and dry run",
    "Alerts that the remediator has accepted and still works on, and 1 while it is a dry run.",
    {"open requests": f"max({series('csi_ghost_requests')})", "dry run": DRY_RUN},
    dashed="^dry run$",
)

_REFUSED = series("csi_ghost_webhook_requests_total", 'code=~"[45].."')
REFUSED = stat(
    "Refused calls",
    "Webhook calls answered with an error in the time range. 401 means that the tokens differ.",
    zero_only_if_running(f"round(sum(increase({_REFUSED}[$__range])))"),
    GREEN_THEN_RED,
)
_CALLS = series("csi_ghost_webhook_requests_total")
WEBHOOK = graph(
    "Webhook answers",
    "202 stored, 200 nothing to do, 400 malformed, 401 wrong token, 413 too big, 503 not stored.",
    {"{{code}}": f"sum by (code) (rate({_CALLS}[$__rate_interval]))"},
    unit="reqps",
)
LAST_PASS_AGE = graph(
    "Time since the last pass, by replica",
    "A healthy remediator ends a pass at least every 2 minutes.",
    {"{{instance}}": f"time() - max by (instance) ({LAST_PASS} > 0)"},
    unit="s",
)

CLOCK_SKEW = graph(
    "Clock skew, by replica",
    "How far each remediator's clock is from the API server's, which it follows.",
    {"{{instance}}": f"max by (instance) (abs({series('csi_ghost_clock_skew_seconds')}))"},
    unit="s",
)
RESTORES = graph(
    "Ledger restores",
    "Times that a remediator saw the ledger go back in time, as after an etcd restore.",
    {"restores": f"max(increase({series('csi_ghost_ledger_restores_total')}[$__rate_interval]))"},
)

REMEDIATION = dashboard(
    "Remediation",
    "What the remediator repairs, what it holds and why, and whether alerts reach it.",
    [
        heading("Is anything wrong, and where?"),
        band(7, (3, STATE), (3, MODE), (3, HELD), (3, BAD_ATTEMPTS), (12, WHERE)),
        heading("Detaches"),
        band(8, (4, DETACHED), (10, OUTCOMES), (10, HOLDS_BY_REASON)),
        heading("All actions"),
        band(8, (8, ACTIONS), (16, ACTION_OUTCOMES)),
        band(8, (12, HOLDS_BY_ACTION), (12, LOWERED_LIMITS)),
        heading("Attach check"),
        band(8, (12, ATTACH_VERDICTS), (12, REFUSED_ATTACHES)),
        heading("Budget and requests"),
        band(8, (4, BUDGET_LEFT), (10, BUDGET_OVER_TIME), (10, REQUESTS)),
        heading("Webhook and engine"),
        band(8, (4, REFUSED), (10, WEBHOOK), (10, LAST_PASS_AGE)),
        band(8, (12, CLOCK_SKEW), (12, RESTORES)),
    ],
)
