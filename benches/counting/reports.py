"""Reads a driver's report of one pipeline. Each driver has its own names for the same figures."""

import gzip
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    registers: int
    # Stores of registers to memory. Scalars and predicates that only move to other registers do not count.
    spills: int
    # Private memory for each lane or subgroup, in bytes, which also holds arrays that found no registers.
    scratch: int
    # The lanes that can be in flight on one SIMD (AMD), SM (NVIDIA), EU (Intel) or core (Apple and Adreno).
    occupancy: int

    def is_spilled(self) -> bool:
        return self.spills > 0 or self.scratch > 0


class Report(NamedTuple):
    text: str
    # Why there is no text.
    failure: str = ""

    @staticmethod
    def read(path: Path) -> "Report":
        """Of a file that `store` made."""
        return Report(gzip.decompress(path.read_bytes()).decode(errors="replace"))

    @staticmethod
    def store(written: Path, path: Path) -> None:
        """Listings are long, and every edit of a kernel leaves more of them."""
        written.write_bytes(gzip.compress(written.read_bytes(), 1))
        written.replace(path)

    @staticmethod
    def failed(why: str) -> "Report":
        return Report("", why or "it wrote no report")

    def field(self, name: str) -> str:
        lines = (line.partition(":") for line in self.text.partition("\n####")[0].splitlines())
        return {key: value.strip() for key, _, value in lines}[name]

    def figure(self, name: str) -> int:
        return int(self.field(name))

    def machine_code(self) -> str:
        """The last listing; those before it are of the compiler's earlier stages."""
        return self.text.rpartition("\n#### ")[2].partition("\n")[2] if "\n#### " in self.text else ""

    def usage(self, driver: str) -> Usage:
        of, size = self.figure, self.figure("Subgroup size")
        match driver:
            case "radeon":
                # RADV counts a subgroup of 64 as two.
                return Usage(of("VGPRs"), of("Spilled VGPRs"), of("Scratch size"), 32 * of("Subgroups per SIMD"))
            case "nouveau":
                return Usage(of("Number of GPRs"), of("Spills to memory"), of("SLM size"), size * of("Max warps/SM"))
            case "intel":
                # An EU always has seven threads, so only their width varies.
                return Usage(of("Max live registers"), of("Spills"), of("Scratch Memory Size"), 7 * size)
            case "asahi":
                return Usage(of("GPRs"), of("Spills"), of("Scratch"), of("Threads"))
            case "freedreno":
                return Usage(of("Registers used"), of("STP Count"), 0, size * of("Max Waves Per Core"))
        raise ValueError(driver)
