"""`POST /attach`: finds the attachment, has it judged in time, and makes a refusal stand."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec.structs import replace

from csi_ghost.diagnosis.report import Report
from csi_ghost.errors import Unknown, or_unknown
from csi_ghost.hazards.mounting import ejecting_slots
from csi_ghost.kube import kinds
from csi_ghost.kube.objects import Attachment, Node, Volume, answers_to
from csi_ghost.logs import log
from csi_ghost.refusals import PROBE_ANSWER, Fault, Refusal
from csi_ghost.serving.middleware import Admission
from csi_ghost.settings import Settings
from csi_ghost.volumes import VolumeId
from remediator.attach.ejects import Ejects
from remediator.attach.judge import judge
from remediator.attach.reads import JUDGED_WITHIN, Reads
from remediator.attach.review import Review, parse_review
from remediator.metrics import Metrics
from remediator.observer import Observer
from remediator.state.refusals import mark

T = TypeVar("T")

_MARKED_WITHIN = 1.5
_LARGEST_REVIEW = 128 << 10
# As many as `Admission` lets in. They mostly wait for one another's reads.
_THREADS = 128
_IGNORED = Unknown("it is listed under remediator.ignore")


class AttachCheck:
    def __init__(
        self, settings: Settings, observer: Observer, metrics: Metrics, wake: Callable[[], None]
    ) -> None:
        self.ejects = Ejects()
        # The worker sets this one, and takes the refusals to the ledger and the Events.
        self.latest: Report | None = None
        self.refused: deque[tuple[Attachment, Refusal]] = deque(maxlen=1000)
        self._rules, self._kube, self._wake = settings.remediator, observer.kube, wake
        self._reads = Reads(observer, settings)
        self._verdicts, self._seen = metrics.of_the_attach_check()
        self._pool = ThreadPoolExecutor(_THREADS, "attach")
        observer.source.attachment_listeners.append(self._notice)

    def app(self) -> web.Application:
        admission = Admission(self._verdicts.labels("unchecked").inc)
        app = web.Application(middlewares=[admission.middleware], client_max_size=_LARGEST_REVIEW)
        app.add_routes([web.post("/attach", self._handle)])
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        deadline = asyncio.get_running_loop().time() + JUDGED_WITHIN
        if (request.content_length or 0) > _LARGEST_REVIEW:
            raise web.HTTPRequestEntityTooLarge(_LARGEST_REVIEW, request.content_length or 0)
        try:
            review = parse_review(await asyncio.wait_for(request.read(), JUDGED_WITHIN))
        except (OSError, web.RequestPayloadError, HttpProcessingError):
            review = None
        if review and review.is_probe:
            return review.reply(f"{PROBE_ANSWER} ({'dry run' if self._rules.dry_run else 'live'})")
        if review is None or (claimed := review.attach) is None:
            raise web.HTTPBadRequest(text="send an AdmissionReview v1 of the driver's attach\n")
        va = await self._by(deadline, self._reads.get, kinds.ATTACHMENT, claimed.name)
        if isinstance(va, Unknown):
            self._verdicts.labels("unchecked").inc()
            log.warning("attach not checked", attachment=claimed.name, cause=va.cause)
            raise web.HTTPServiceUnavailable(text="Kubernetes cannot be read\n")
        if not isinstance(va, Attachment) or va.uid != claimed.uid or va.attached:
            raise web.HTTPNotFound(text="no attachment of that name and uid is attaching\n")
        return await self._answer(review, replace(va, slot=claimed.slot), deadline)

    async def _answer(self, review: Review, va: Attachment, deadline: float) -> web.Response:
        fault = await self._by(deadline, self._judge, va)
        is_live, verdict = not self._rules.dry_run, "allowed"
        if isinstance(fault, Unknown):
            log.warning("attach not checked", attachment=va.name, cause=fault.cause)
            stays = va.refusal and is_live and fault is not _IGNORED
            fault, verdict = Fault.UNKNOWN if stays else None, "unchecked"
        refusal = Refusal(va.slot, fault) if fault else None
        standing = refusal if is_live else None
        if not review.dry_run:
            if standing != va.refusal:
                failure = await self._by(deadline + _MARKED_WITHIN, mark, self._kube, va, standing)
                if isinstance(failure, Unknown):
                    log.warning("cannot annotate", attachment=va.name, cause=failure.cause)
                    if is_live and not standing:  # A cure may just have begun to remove the disk.
                        standing = refusal = Refusal(va.slot, Fault.UNKNOWN)
            if refusal:
                verdict = "refused" if is_live else "would_refuse"
                self.refused.append((va, refusal))
                self._wake()
            self._verdicts.labels(verdict).inc()
        return review.reply(f"csi-ghost refuses this attach: {standing.why}" if standing else "")

    def _judge(self, va: Attachment) -> Fault | Unknown | None:
        """A pass may rest on the cache's Node and PV. A refusal never does."""
        cached = self._reads.named_by(va, may_be_cached=True)
        fault = self._judge_with(va, *cached)
        if fault and (fresh := self._reads.named_by(va, may_be_cached=False)) != cached:
            return self._judge_with(va, *fresh)
        return fault

    def _judge_with(self, va: Attachment, node: Node, pvs: list[Volume]) -> Fault | Unknown | None:
        if pvs:
            va = replace(va, volume=VolumeId.from_handle(pvs[0].handle))
        ignore, volume = self._rules.ignore, va.volume
        if va.node in ignore.nodes or (
            volume and any(answers_to(n, volume, pvs) for n in ignore.volumes)
        ):
            return _IGNORED
        return or_unknown(
            judge, va, node, self._reads, self.ejects, self.latest, self._kube.clock.now()
        )

    def _notice(self, old: object, new: object) -> None:
        """The driver's error about an eject lasts only until its next try, a second later."""
        if isinstance(old, Attachment) and isinstance(new, Attachment):
            self._seen.inc(new.attached and not old.attached)
            if new.error != old.error and ejecting_slots(new.error):
                self.ejects.hear_error(new.node, new.error, self._kube.clock.now())
                self._wake()

    async def _by(self, deadline: float, call: Callable[..., T], *arguments: object) -> T | Unknown:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout_at(deadline):
                return await loop.run_in_executor(self._pool, lambda: or_unknown(call, *arguments))
        except TimeoutError:
            return Unknown(f"it could not be judged within {JUDGED_WITHIN}s")
