"""Whether a file still holds what a program saw in it."""

from dataclasses import dataclass

from sandboxmount.remote import Version


@dataclass(eq=False, slots=True)
class Revision:
    """One state of a file's contents, as shown.

    Unlike a version, it exists before our write is delivered, and stays the same across a rename or a chmod.
    """

    version: Version | None  # None until the sandbox has these contents.

    def matches(self, other: "Revision") -> bool:
        return self is other or bool(self.version and other.version and self.version.has_contents_of(other.version))
