"""The `sandboxmount` command: its arguments, messages and tables.

Each command has a file of its name, except that `exec` is in `execute` and `list` in `listing`, and those about
the history are in `history/`. The rest are:

    program           Lists the commands, runs one, and sets the exit status
    options, values   A mount's options, and the types of arguments
    config_file       Reads `config.toml`
    mount_arguments   Puts a mount's arguments together with that file
    mountpoints       Makes and removes the directories under ~/sandboxes
    completion        What shells offer for a source
    unmounted         What `status` shows beside the mounts
    env_file          Reads `--env-file`
    output            Prints messages, tables and progress
    remote_command    Runs a command in the sandbox, for `exec` and `shell`
    terminal          Lends the user's terminal to such a command, and restores it
    service           Installs the systemd unit, for `enable` and `disable`, and asks how it is doing
    service_environment  Which of the shell's variables that unit gets
    under_systemd     What `mount` adds when that unit runs it
    ssh_agent         Which agent it uses
    umount_helper     What umount(8) runs, where the .deb is installed
    accounts          Lists each provider's sandboxes, for `list` and `doctor`
    doctor_checks     The checks that `doctor` runs
    provider_checks   Those of them that test how a provider behaves

Help, completion and the commands that only talk to a mount must start quickly. So a command imports
trio, rich, `daemon` and the layers below it only inside the functions that use them.
"""

import gc
from typing import NoReturn

# At the default of 700, collections take a third of the time of our imports.
_OBJECTS_BETWEEN_COLLECTIONS = 30_000


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from sandboxmount.cli import program

    try:
        program.main()
    finally:
        gc.freeze()  # Python would collect once more as it exits.
