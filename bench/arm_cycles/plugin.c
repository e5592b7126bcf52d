// Writes each translated block to `blocks`, and those that an inference runs to `traceN`, with their misses.
// Debian ships no qemu-plugin.h. These declarations are those of version 1, up to qemu 8.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef uint64_t u64;
size_t qemu_plugin_tb_n_insns(void *), qemu_plugin_insn_size(void *);
u64 qemu_plugin_tb_vaddr(void *);
void *qemu_plugin_tb_get_insn(void *, size_t), *qemu_plugin_insn_data(void *);
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void *, int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void *, int, int, void *);
void qemu_plugin_register_vcpu_tb_trans_cb(u64, void *), qemu_plugin_register_vcpu_syscall_cb(u64, void *);
void qemu_plugin_reset(u64, void *);
int qemu_plugin_version = 1;

static u64 first[L1_KIB * 16], last[LAST_KIB * 16];
static struct { uint32_t block, first_misses, last_misses; } now;
static FILE *blocks, *trace;
static uintptr_t numbered;
static int traces;

static int misses(u64 *lines, int count, int ways, u64 line) {
    u64 *set = lines + line % (count / ways) * ways;
    int way = 0;
    while (way < ways - 1 && set[way] != line) way++;
    int missed = set[way] != line;
    for (; way; way--) set[way] = set[way - 1];
    set[0] = line;
    return missed;
}
static void accessed(unsigned cpu, uint32_t info, u64 address, void *unused) {
    if (cpu || !misses(first, L1_KIB * 16, L1_WAYS, address >> 6)) return;
    now.first_misses++;
    now.last_misses += misses(last, LAST_KIB * 16, LAST_WAYS, address >> 6);
}
static void entered(unsigned cpu, void *number) {
    if (cpu) return;
    if (trace) fwrite_unlocked(&now, sizeof now, 1, trace);
    now.block = (uintptr_t)number;
    now.first_misses = now.last_misses = 0;
}
static void translated(u64 id, void *block) {
    fprintf(blocks, "%lx", qemu_plugin_tb_vaddr(block));
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        void *instruction = qemu_plugin_tb_get_insn(block, i);
        uint8_t *code = qemu_plugin_insn_data(instruction);
        for (size_t j = 0; j < qemu_plugin_insn_size(instruction); j++)
            fprintf(blocks, j ? "%02x" : " %02x", code[j]);
        qemu_plugin_register_vcpu_mem_cb(instruction, accessed, 0, 3, 0);
    }
    fputc('\n', blocks);
    qemu_plugin_register_vcpu_tb_exec_cb(block, entered, 0, (void *)numbered++);
}
static void instrument(u64 id);
static void called(u64 id, unsigned cpu, int64_t number, u64 argument) {
    if (argument == WARM) qemu_plugin_reset(id, instrument);  // drops all code, so start-up runs unobserved
    if (argument == START) {
        char name[32];
        sprintf(name, "trace%d", traces++);
        trace = fopen(name, "w");
    }
    if (argument == STOP) fclose(trace), trace = NULL, fflush(blocks);
}
static void instrument(u64 id) {
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
}
int qemu_plugin_install(u64 id, void *info, int count, char **arguments) {
    blocks = fopen("blocks", "w");
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    return !blocks;
}
