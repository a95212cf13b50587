"""The few fields that we read of each Kubernetes object. msgspec skips the rest unparsed."""

from datetime import datetime

from msgspec import Struct, field


class _Wire(Struct, rename="camel", gc=False):
    pass


class Name(_Wire):
    name: str
    namespace: str = ""
    resource_version: str = ""


class Meta(_Wire):
    name: str
    uid: str = ""
    namespace: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Object(_Wire):
    metadata: Meta


class NodeSpec(_Wire):
    provider_id: str = field(name="providerID", default="")
    unschedulable: bool = False


class NodeInfo(_Wire):
    system_uuid: str = field(name="systemUUID", default="")


class Condition(_Wire):
    type: str
    status: str


class NodeStatus(_Wire):
    conditions: list[Condition] | None = None
    node_info: NodeInfo = field(default_factory=NodeInfo)
    volumes_in_use: list[str] | None = None
    volumes_attached: list[Name] | None = None


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Allocatable(_Wire):
    count: int | None = None


class CsiNodeDriver(_Wire):
    name: str
    node_id: str = field(name="nodeID")
    allocatable: Allocatable | None = None


class CsiNodeSpec(_Wire):
    drivers: list[CsiNodeDriver] | None = None


class CsiNode(_Wire):
    metadata: Meta
    spec: CsiNodeSpec


class CsiSource(_Wire):
    driver: str
    volume_handle: str


class ClaimRef(_Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class VolumeSpec(_Wire):
    csi: CsiSource | None = None
    claim_ref: ClaimRef | None = None
    access_modes: tuple[str, ...] = ()


class Volume(_Wire):
    metadata: Name
    spec: VolumeSpec


class AttachmentSource(_Wire):
    persistent_volume_name: str | None = None
    inline_volume_spec: VolumeSpec | None = None


class AttachmentSpec(_Wire):
    attacher: str
    node_name: str
    source: AttachmentSource


class AttachmentMetadata(_Wire):
    lun: str = ""


class AttachmentError(_Wire):
    message: str = ""


class AttachmentStatus(_Wire):
    attached: bool = False
    attachment_metadata: AttachmentMetadata | None = None
    attach_error: AttachmentError | None = None
    detach_error: AttachmentError | None = None


class Attachment(Object):
    spec: AttachmentSpec
    status: AttachmentStatus = field(default_factory=AttachmentStatus)


class ClaimSource(_Wire):
    claim_name: str


class PodVolume(_Wire):
    name: str
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: dict[str, object] | None = None


class PodSpec(_Wire):
    volumes: list[PodVolume] | None = None
    node_name: str = ""


class ContainerState(_Wire):
    running: dict[str, object] | None = None
    terminated: dict[str, object] | None = None


class ContainerStatus(_Wire):
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)
    restart_count: int = 0
    started: bool | None = None
    container_id: str = field(name="containerID", default="")


class PodCondition(Condition):
    message: str = ""


class PodStatus(_Wire):
    phase: str = ""
    conditions: list[PodCondition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    ephemeral_container_statuses: list[ContainerStatus] | None = None


class Owner(_Wire):
    kind: str
    name: str
    controller: bool | None = None


class PodMeta(Meta):
    owner_references: list[Owner] | None = None


class Pod(Object):
    metadata: PodMeta
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
