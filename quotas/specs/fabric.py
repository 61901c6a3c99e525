"""What a pool adds to the workers of a gang, so that they can use its fast network."""

from typing import Annotated

from pydantic import AfterValidator, Field

from quotas.specs.fields import Folder, Image, LabelKey, ResourceName
from turnwell.schema import CommandWords, Flag, Spec, Text, Variables, matches_pattern, whole_number, word_list

Capability = Annotated[
    str,
    AfterValidator(lambda name: name.upper().removeprefix("CAP_")),
    matches_pattern(r"[A-Za-z_]{3,40}", "a capability, such as IPC_LOCK"),
]


class ContainerExtras(Spec):
    null_is_absent = True

    env: Variables = Field(default={}, description="Environment variables for the container.")
    capabilities: Annotated[list[Capability], word_list, Field(max_length=50)] = Field(
        default=[], description="Up to 50 Linux capabilities to add to the container, such as IPC_LOCK."
    )


class SidecarSpec(ContainerExtras):
    """A container that runs beside every worker of a gang."""

    name: Annotated[
        str, matches_pattern(r"[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?", "a name of lowercase letters, digits and -")
    ] = Field(description="The container's name, of up to 40 lowercase letters, digits and hyphens.")
    image: Image = Field(description="The container's image.")
    command: CommandWords = Field(
        default=[],
        description="The container's command: a list, or text that is split as a POSIX shell would. No shell runs.",
    )
    privileged: Flag = Field(default=False, description="Whether the container runs privileged.")


class FabricSpec(ContainerExtras):
    """What the workers of a gang need to use the pool's fast network."""

    resources: Annotated[dict[ResourceName, Annotated[int, whole_number(1)]], Field(max_length=50)] = Field(
        default={}, description="Up to 50 extended resources that every worker requests, such as rdma/ib: 1."
    )
    annotations: Annotated[dict[LabelKey, Text], Field(max_length=50)] = Field(
        default={}, description="Up to 50 annotations for every worker's pod."
    )
    devices: Annotated[list[Folder], word_list, Field(max_length=50)] = Field(
        default=[], description="Up to 50 paths on the node that are mounted into every worker."
    )
    sidecars: Annotated[list[SidecarSpec], Field(max_length=10)] = Field(
        default=[], description="Up to 10 containers that run beside every worker."
    )
