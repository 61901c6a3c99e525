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

    env: Variables = Field(default={}, description="Environment variables.")
    capabilities: Annotated[list[Capability], word_list, Field(max_length=50)] = Field(
        default=[], description="Linux capabilities, such as IPC_LOCK."
    )


class SidecarSpec(ContainerExtras):
    name: Annotated[
        str, matches_pattern(r"[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?", "a name of lowercase letters, digits and -")
    ] = Field(description="The container's name.")
    image: Image = Field(description="A container image.")
    command: CommandWords = Field(
        default=[], description="A list, or text that is split as a POSIX shell would. No shell runs."
    )
    privileged: Flag = Field(default=False, description="Whether it runs privileged.")


class FabricSpec(ContainerExtras):
    """What the workers of a gang need to use the pool's fast network."""

    resources: Annotated[dict[ResourceName, Annotated[int, whole_number(1)]], Field(max_length=50)] = Field(
        default={}, description="Extended resources for each worker, such as rdma/ib: 1."
    )
    annotations: Annotated[dict[LabelKey, Text], Field(max_length=50)] = Field(
        default={}, description="Annotations of each worker's pod."
    )
    devices: Annotated[list[Folder], word_list, Field(max_length=50)] = Field(
        default=[], description="Paths on the node that each worker gets."
    )
    sidecars: Annotated[list[SidecarSpec], Field(max_length=10)] = Field(
        default=[], description="Containers beside each worker."
    )
