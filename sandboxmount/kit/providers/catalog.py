"""What is known of each provider without loading its SDK. The layers above Kit name no provider, and read this."""

from dataclasses import dataclass

UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NOTHING = "(?!)"


@dataclass(frozen=True)
class ProviderInfo:
    """The fields that hold patterns are regular expressions, and must match a whole id or a variable's whole name."""

    implementation: str  # As "module:Class", below this package.
    forms: str  # How a source is written, for messages.
    ids: str = _NOTHING  # Those that need no "provider:" before them.
    gets_by_name: bool = False  # `get` takes whatever a user calls the sandbox.
    has_accounts: bool = False  # It lists sandboxes, given credentials.
    has_containers: bool = False  # It lists them with no credentials, if its program is installed.
    variables: str = _NOTHING  # Those of the environment that it reads.
    secret_variables: str = _NOTHING
    short_lived_variable: str | None = None  # A credential that lapses within hours.
    private_prefixes: tuple[str, ...] = ()  # What its ids and keys begin with.
    packages: tuple[str, ...] = ()  # Its SDK, by a name that serves both to install and to import it.
    extra: str | None = None  # Ours that installs the SDK, if a plain install leaves it out.
    late_modules: tuple[tuple[str, str], ...] = ()  # Ids, and a module that is imported when one of them is asked for.


CATALOG = {
    "daytona": ProviderInfo(
        "daytona:DaytonaProvider",
        "sbx_…, daytona:NAME",
        ids=rf"sbx[\w-]*|{UUID}",
        has_accounts=True,
        variables="DAYTONA_.*",
        secret_variables="DAYTONA_.*(KEY|TOKEN|SECRET|_ID).*",
        short_lived_variable="DAYTONA_JWT_TOKEN",
        private_prefixes=("sbx_", "dtn_"),
        packages=("daytona",),
        late_modules=((UUID, "daytona.v0"),),
    ),
    "modal": ProviderInfo(
        "modal:ModalProvider",
        "sb-…, modal:APP/NAME",
        ids=r"s[bx]-[\w-]*",
        has_accounts=True,
        variables="MODAL_.*",
        secret_variables="MODAL_.*(KEY|TOKEN|SECRET|_ID).*",
        private_prefixes=("sb-", "sx-", "ak-", "as-"),
        packages=("modal",),
    ),
    "e2b": ProviderInfo(
        "e2b:E2BProvider",
        "e2b:ID",
        gets_by_name=True,
        has_accounts=True,
        variables="E2B_.*",
        secret_variables="E2B_.*(KEY|TOKEN|SECRET|_ID).*",
        private_prefixes=("e2b_",),
        packages=("e2b",),
        extra="e2b",
        late_modules=((".*", "e2b.backend"),),
    ),
    "local": ProviderInfo("local:LocalProvider", "local:/directory", gets_by_name=True),
    "ssh": ProviderInfo(
        "commands.ssh:SshProvider", "ssh:HOST", gets_by_name=True, variables="SANDBOXMOUNT_SSH_COMMAND|SSH_AUTH_SOCK"
    ),
    "docker": ProviderInfo(
        "commands.containers:DockerProvider",
        "docker:NAME",
        gets_by_name=True,
        has_containers=True,
        variables="DOCKER_.*",
    ),
    "podman": ProviderInfo(
        "commands.containers:PodmanProvider",
        "podman:NAME",
        gets_by_name=True,
        has_containers=True,
        variables="CONTAINERS?_.*",
    ),
}
