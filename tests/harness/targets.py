"""What a scenario can run on, and what it runs on when nobody says."""

import zlib
from dataclasses import dataclass

LINKED = ("daytona", "modal", "daytona0", "e2b", "ssh")  # They are behind a link that a test can cut.
PLATFORMS = (*LINKED, "local", "docker", "podman", "gvisor")
IMAGES = {"nopython": "coreutils", "busybox": "busybox"}
OPTIONS = {"direct": "--remote=direct", "writeback": "--write-back"}


@dataclass(frozen=True)
class Target:
    """A platform and its variants, spelled like "modal-nopython-writeback"."""

    platform: str
    variants: tuple[str, ...]

    @classmethod
    def parse(cls, text):
        platform, *variants = text.split("-")
        known = OPTIONS.keys() if platform == "local" else OPTIONS.keys() | IMAGES.keys()
        if platform not in PLATFORMS or not known >= set(variants):
            raise ValueError(f"no such target: {text}")
        return cls(platform, tuple(variants))

    def __str__(self):
        return "-".join((self.platform, *self.variants))

    @property
    def image(self):
        return next((IMAGES[variant] for variant in self.variants if variant in IMAGES), "python")

    @property
    def options(self):
        return [OPTIONS[variant] for variant in self.variants if variant in OPTIONS]

    def meets(self, need):
        batched = self.image == "python" and "direct" not in self.variants
        return {
            "batched": batched,
            "direct": not batched,
            "waiting": "writeback" not in self.variants,
            "link": self.platform in LINKED,
            "standin": self.platform in ("daytona", "modal"),
            "events": self.platform != "gvisor" and (self.image == "python" or self.platform in ("daytona", "modal")),
            "daytona": self.platform == "daytona",
            "e2b": self.platform == "e2b",
        }[need]


def default_targets(case, needs, every_mode):
    """One target, or one each for Batched, Direct and write-back. Running everything everywhere takes too long.

    The case's name decides which provider plays which part, so adding a case moves no other.
    Daytona's SDK takes three times as long to load, so it comes first in one case of four.
    """
    first, second = ("modal", "daytona") if zlib.crc32(case.encode()) % 4 else ("daytona", "modal")
    modes = [(first, second), (f"{second}-nopython", f"{first}-nopython"), ("local-writeback", f"{first}-writeback")]
    chosen = [target for mode in modes for target in applicable(mode, needs)[:1]]
    return chosen if every_mode else chosen[:1]


def applicable(names, needs):
    return [target for target in map(Target.parse, names) if all(map(target.meets, needs))]
