"""Compares the PVs with what is on storage."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime

from msgspec import Struct, field

from csi_ghost.errors import ApiError, Unknown
from csi_ghost.kube import wire
from csi_ghost.kube.reader import KubeReader, Page
from csi_ghost.permissions import VOLUMES
from csi_ghost.proxmox.reader import ProxmoxReader
from csi_ghost.settings import ClusterSettings, Settings
from csi_ghost.settings.model import DEFAULT_CONTROLLER_VMID
from csi_ghost.volumes import DRIVER, VolumeId
from ghostctl.orphans.storage import Guests, Listing, Storages

_OWNER = re.compile(r"(?:^|/)(?:vm|base)-([0-9]{1,9})-[^/]*$")
# The driver's snapshot, which a VolumeSnapshotContent names and no PV.
_SNAPSHOT = re.compile(r"vm-[0-9]+-snapshot-")
_OF_A_GUEST = re.compile(r"base-|vm-[0-9]+-(?:disk-|cloudinit|state-|fleece-)")
_FORMAT = re.compile(r"\.(?:raw|qcow2|vmdk)$")
_OF_A_CLAIM = r"vm-[0-9]+-pvc-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# The driver's names end with the PV's UUID, so whatever follows was added by somebody else.
_COPY = re.compile(rf"({_OF_A_CLAIM}|.+?(?=_snap_)).+")


class _Status(Struct, rename="camel"):
    phase: str = ""
    last_phase_transition_time: datetime | None = None


class _Pv(Struct):
    metadata: wire.Meta
    spec: wire.VolumeSpec
    status: _Status = field(default_factory=_Status)


class Pv(Struct, frozen=True):
    name: str
    region: str
    zone: str
    volume: VolumeId
    claim: str | None
    is_released: bool
    since: float | None


class Orphan(Struct, frozen=True):
    """`since` is when the PV took its phase, or with no PV when the volume was made."""

    kind: str
    region: str
    volume: VolumeId
    host: str = ""
    pv: str | None = None
    claim: str | None = None
    size: int | None = None
    since: float | None = None
    copy_of: str | None = None


class Search:
    def __init__(self, settings: Settings, kube: KubeReader) -> None:
        self.orphans: list[Orphan] = []
        self.unread: list[str] = []
        # The regions that each remedy is for. A remedy is words, and lines for a Proxmox host.
        self.remedies: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        self._guests: dict[str, Guests] = {}
        self._settings = settings
        self._kube = kube
        self._sizes: dict[tuple[str, VolumeId], int | None] = {}

    def run(self) -> None:
        """A volume is made before its PV and deleted before it, so PVs are listed on both sides."""
        before = self._pvs()
        listed = {c.region: self._listings(c, before) for c in self._settings.clusters}
        after = self._pvs()
        lasting = {pv.name for pv in before}
        steady = [pv for pv in after if pv.name in lasting]
        known = {*listed, *self._settings.exporter.skip_regions}
        self.unread += [
            f"{region}: PVs name this region, but it is not in the settings"
            for region in sorted({pv.region for pv in after} - known)
        ]
        for region, listings in listed.items():
            self.orphans += self._without_pv(region, listings, [*before, *after])
            self.orphans += self._without_volume(region, listings, steady)
            for listing in listings:
                if not isinstance(listing.images, Unknown):
                    self._sizes |= {(region, v): i.size for v, i in listing.images.items()}
        self.orphans += [
            _orphan("released", pv, self._sizes.get((pv.region, pv.volume)))
            for pv in after
            if pv.is_released
        ]

    def _pvs(self) -> list[Pv]:
        pvs = []
        for item in self._kube.list(VOLUMES, Page[_Pv]):
            csi, ref, status = item.spec.csi, item.spec.claim_ref, item.status
            if csi and csi.driver == DRIVER and (volume := VolumeId.from_handle(csi.volume_handle)):
                region, zone, _ = csi.volume_handle.split("/", 2)
                claim = f"{ref.namespace}/{ref.name}" if ref else None
                since = status.last_phase_transition_time
                is_released = status.phase in ("Released", "Failed")
                at = since.timestamp() if since else None
                pvs.append(Pv(item.metadata.name, region, zone, volume, claim, is_released, at))
        return pvs

    def _listings(self, cluster: ClusterSettings, pvs: Sequence[Pv]) -> list[Listing]:
        """Whatever may have been filtered is unknown, and is noted as unread."""
        region, owners = cluster.region, defaultdict(set)
        controller = self._settings.controller_vmid
        for pv in pvs:
            if pv.region == region:
                owners[pv.volume.storage].add(_owner(pv.volume) or controller)
        listings, causes = [], {}
        try:
            with closing(ProxmoxReader(cluster)) as proxmox:
                storages = Storages(proxmox)
                self._guests[region] = storages.guests(controller)
                if hidden := storages.hidden_storages():
                    causes[f"{hidden}, so storages may be hidden"] = True
                for listing in storages.listings():
                    ids = owners.get(listing.storage, {controller})
                    if controller != DEFAULT_CONTROLLER_VMID:
                        ids = ids | {controller}
                    if isinstance(listing.images, Unknown):
                        causes[f"{listing}: {listing.images.cause}"] = True
                    elif hidden := storages.hidden_volumes(listing.storage, ids):
                        causes[hidden] = True
                        listing = Listing(listing.storage, listing.host, Unknown(hidden))
                    listings.append(listing)
                for words, lines in storages.remedies.items():
                    self.remedies[words, tuple(lines)].append(region)
        except ApiError as error:
            causes[str(error)] = True
            listings = []
        if not causes:
            for storage in sorted(owners.keys() - {listing.storage for listing in listings}):
                causes[f"PVs name storage {storage}, which Proxmox does not list"] = True
        self.unread += [f"{region}: {cause}" for cause in causes]
        return listings

    def _without_pv(
        self, region: str, listings: Sequence[Listing], pvs: Sequence[Pv]
    ) -> Iterator[Orphan]:
        """Regions and zones are not compared: a mistyped one must not disown a live volume."""
        named = {pv.volume for pv in pvs}
        for listing in listings:
            for volume, image in (
                () if isinstance(listing.images, Unknown) else listing.images.items()
            ):
                if volume not in named and self._is_the_drivers(region, volume):
                    copy = _COPY.fullmatch(_stem(volume))
                    yield Orphan(
                        "copy" if copy else "no_pv",
                        region,
                        volume,
                        listing.host,
                        size=image.size,
                        since=image.ctime,
                        copy_of=copy[1] if copy else None,
                    )

    def _is_the_drivers(self, region: str, volume: VolumeId) -> bool:
        name, owner, guests = _stem(volume), _owner(volume), self._guests[region]
        if re.match(_OF_A_CLAIM, name):
            return True
        if owner in guests.ids or _SNAPSHOT.match(name):
            return False
        if owner == self._settings.controller_vmid:
            # If the token would not see a guest with that id, the disk's name has to tell.
            return guests.sees_controller or not _OF_A_GUEST.match(name)
        return bool(volume.original_pv)

    def _without_volume(
        self, region: str, listings: Sequence[Listing], pvs: Sequence[Pv]
    ) -> Iterator[Orphan]:
        doubts = {}
        for pv in (pv for pv in pvs if pv.region == region):
            places = [listing for listing in listings if _may_hold(listing, pv)]
            known = [one.images for one in places if not isinstance(one.images, Unknown)]
            if any(pv.volume in images for images in known) or len(known) < len(places):
                continue
            if any(known):
                yield _orphan("no_volume", pv, None)
            elif places:
                # So does a storage that is not mounted, or a token that is denied by other means.
                doubts[f"{places[0]} lists no volume at all, though PVs name some"] = True
            elif any(listing.storage == pv.volume.storage for listing in listings):
                doubts[
                    f"PVs name storage {pv.volume.storage} on {pv.zone}, which is not listed"
                ] = True
        self.unread += [f"{region}: {doubt}" for doubt in doubts]


def _owner(volume: VolumeId) -> int | None:
    match = _OWNER.search(volume.disk)
    return int(match[1]) if match else None


def _may_hold(listing: Listing, pv: Pv) -> bool:
    """A replicated volume has no zone, though its storage is local."""
    is_near = not listing.host or pv.zone in ("", listing.host)
    return listing.storage == pv.volume.storage and is_near


def _orphan(kind: str, pv: Pv, size: int | None) -> Orphan:
    return Orphan(kind, pv.region, pv.volume, pv.zone, pv.name, pv.claim, size, pv.since)


def _stem(volume: VolumeId) -> str:
    return _FORMAT.sub("", volume.disk.rpartition("/")[2])
