"""The cores that are modelled, and the files by which a program finds out about them."""

from typing import NamedTuple


class Core(NamedTuple):
    target: str  # of CpuAcc
    qemu: str
    part: int  # of MIDR
    pipeline: str  # LLVM's model, or "a53" or "a55" for `in_order_cycles`
    caches: tuple[int, int, int, int]  # KiB and ways of the first level, and of the last
    architecture: str = "aarch64"


# LLVM's "cortex-a76" is its model of the A57, hence the N1. qemu 7 has no A55; the A76 has its instructions.
# The V1 is a Graviton 3's.
CORES = {
    "a53": Core("neon-inorder", "cortex-a53", 0xD03, "a53", (32, 4, 512, 16)),
    "a55": Core("neon-dot-inorder", "cortex-a76", 0xD05, "a55", (32, 4, 3072, 12)),
    "a72": Core("neon", "cortex-a72", 0xD08, "cortex-a72", (32, 2, 1024, 16)),
    "a76": Core("neon-dot", "cortex-a76", 0xD0B, "neoverse-n1", (64, 4, 2048, 16)),
    "v1": Core("neon-i8mm", "max,sve=off,sme=off,pauth=off", 0xD40, "neoverse-v1", (64, 4, 32768, 16)),
    "zen3": Core("avx2", "EPYC-Rome", 0, "znver3", (32, 8, 32768, 16), "x86_64"),
}


def board(folder, sysroot, core):
    """A `qemu -L` root with four such cores. XNNPACK chooses by these files; LiteRT crashes without."""
    folder.mkdir()
    for entry in sysroot.iterdir():
        if entry.name not in ("proc", "sys"):
            (folder / entry.name).symlink_to(entry)
    features = "fp asimd crc32 cpuid" + " atomics fphp asimdhp asimdrdm asimddp" * (
        core.part not in (0xD03, 0xD08)
    )
    about = f"Features\t: {features}\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x1\n"
    about += f"CPU part\t: {core.part:#x}\nCPU revision\t: 0\n\n"
    files = {"proc/cpuinfo": "".join(f"processor\t: {i}\n{about}" for i in range(4))}
    cpus = {"possible": "0-3", "present": "0-3", "online": "0-3", "kernel_max": "255"}
    for i in range(4):
        cpus |= {f"cpu{i}/topology/{name}_list": "0-3" for name in ("core_siblings", "cluster_cpus")}
        cpus |= {f"cpu{i}/topology/{name}_list": i for name in ("core_cpus", "thread_siblings")}
        cpus |= {
            f"cpu{i}/topology/core_id": i,
            f"cpu{i}/topology/physical_package_id": 0,
            f"cpu{i}/online": 1,
        }
    files |= {f"sys/devices/system/cpu/{name}": f"{text}\n" for name, text in cpus.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
