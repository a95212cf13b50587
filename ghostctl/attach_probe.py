"""What `ghostctl doctor` asks of the attach check: a certificate, rights, and a way to it."""

from collections.abc import Iterator

from csi_ghost.errors import SettingsError, Unknown, or_unknown
from csi_ghost.kube.reader import KubeReader
from csi_ghost.permissions import ATTACH_CHECK_RIGHTS, ATTACHMENTS, Right
from csi_ghost.refusals import PROBE_ANSWER
from csi_ghost.serving.tls import server_context
from csi_ghost.settings import Settings
from ghostctl.checks import Check, Level

_NOT_ASKED = (
    "the API server asks no attach check, so after a failed unplug a pod can mount another "
    "volume's disk"
)
_OUR_FAILURE = 'failed calling webhook "refused.attach.csi-ghost"'
_UNREACHED = "the API server cannot reach it"
_OPEN_THE_WAY = (
    "let the API servers reach port 19623 of the remediator's pods: see the chart's "
    "attachCheck.from, and any firewall between the control plane and the nodes"
)
# By words of the API server's error: the problem, and its fix.
_FAILURES = {
    "x509": (
        "the API server does not trust it",
        "the webhook's caBundle must vouch for the remediator's certificate, which must name its "
        "Service and be in date. With the chart's own, delete its Secret and run `helm upgrade`. "
        "With `helm template` or Argo CD, set attachCheck.tls",
    ),
    "no endpoints available": (
        "no remediator is ready to answer",
        "see why the remediator's pods are not ready, or set the chart's attachCheck.enabled=false",
    ),
    "connection refused": (
        _UNREACHED,
        f"see that a remediator is ready, with attach_check in its settings. Then {_OPEN_THE_WAY}",
    ),
    "not found": (
        _UNREACHED,
        "install the chart again, or delete the ValidatingWebhookConfiguration that it left behind",
    ),
}


def check_attach_check(kube: KubeReader, settings: Settings) -> Iterator[Check]:
    """The probe needs no setting, so it works from a workstation too."""
    is_served = settings.attach_check.tls_cert_file is not None
    if is_served:
        yield from _check_needs(kube, settings)
    may_probe = or_unknown(kube.allows, right := Right("create", ATTACHMENTS))
    if may_probe is True:
        yield _verdict(or_unknown(kube.probe_attach_check), is_served=is_served)
    else:
        lack = may_probe if isinstance(may_probe, Unknown) else Unknown.of(right.refusal())
        yield Check.of(Level.WARN, lack, "not probed: ")


def _check_needs(kube: KubeReader, settings: Settings) -> Iterator[Check]:
    try:
        server_context(settings.attach_check)
    except SettingsError as error:
        yield Check.of(Level.FAIL, error)
    faults = []
    for right in ATTACH_CHECK_RIGHTS:
        allowed = or_unknown(kube.allows, right)
        if isinstance(allowed, Unknown):
            faults.append(Check.of(Level.FAIL, allowed))
            break
        if not allowed:
            # A dry run reads as much as a live check, but annotates nothing.
            can_wait = right.verb == "patch" and settings.remediator.dry_run
            level = Level.WARN if can_wait else Level.FAIL
            faults.append(Check.of(level, Unknown.of(right.refusal())))
    yield from faults or [Check(Level.OK, "it has every right that it needs")]


def _verdict(answer: Unknown | None, *, is_served: bool) -> Check:
    """The check denies the probe, so an API server that accepts it has asked nobody."""
    if answer is None:
        if is_served:
            fix = "apply the chart's ValidatingWebhookConfiguration"
            return Check(Level.WARN, f"these settings serve it, but {_NOT_ASKED}", fix)
        fix = "install the chart with attachCheck.enabled=true and remediator.mode=webhook"
        return Check(Level.NOTE, _NOT_ASKED, fix)
    if PROBE_ANSWER in answer.cause:
        is_dry = f"{PROBE_ANSWER} (dry run)" in answer.cause
        mode = "is in dry run, and refuses nothing" if is_dry else "is live"
        return Check(Level.OK, f"the API server reaches it and trusts it. It {mode}")
    _, is_ours, error = answer.problem.partition(f"{_OUR_FAILURE}: ")
    if not is_ours:
        return Check.of(Level.WARN, answer, "not probed: ")
    known = (failure for words, failure in _FAILURES.items() if words in error)
    problem, fix = next(known, (_UNREACHED, _OPEN_THE_WAY))
    effect = "so new attaches pass unchecked, and refused ones stay refused"
    return Check(Level.FAIL, f"{problem}, {effect}: {error}", fix)
