"""What CpuAcc and GpuAcc share: each layer restated as a few primitives over strided views."""
