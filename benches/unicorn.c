/* Runs AArch64 functions through Unicorn's C API, for benches/interpreter.rs.

   usage: unicorn CODE-FILE BYTES-PER-FUNCTION INPUTS
   Prints the CPU seconds and a checksum of the results. One engine serves for all functions, and each function has an
   address of its own, so that nothing is translated twice and nothing is invalidated. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unicorn/unicorn.h>

enum { CODE = 0x20000000, CODE_BYTES = 1 << 26, DATA = 0x10000000, DATA_BYTES = 64, REGISTERS = 8 };

static void check(uc_err error) {
  if (error == UC_ERR_OK) return;
  fprintf(stderr, "%s\n", uc_strerror(error));
  exit(1);
}

int main(int argc, char **argv) {
  static unsigned char code[CODE_BYTES], zeros[DATA_BYTES];
  FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
  if (!file) return 2;
  size_t size = fread(code, 1, sizeof code, file), step = strtoul(argv[2], NULL, 10);
  uint64_t inputs = strtoul(argv[3], NULL, 10), checksum = 0;
  uc_engine *engine;
  check(uc_open(UC_ARCH_ARM64, UC_MODE_ARM, &engine));
  check(uc_mem_map(engine, CODE, CODE_BYTES, UC_PROT_READ | UC_PROT_EXEC));
  check(uc_mem_map(engine, DATA, 4096, UC_PROT_READ | UC_PROT_WRITE));
  check(uc_mem_write(engine, CODE, code, size));

  /* Unicorn drops the translation at a run's end address, so all functions return to one that is not theirs. */
  uint64_t caller = CODE + CODE_BYTES - 4;
  check(uc_reg_write(engine, UC_ARM64_REG_LR, &caller));

  clock_t start = clock();
  for (size_t at = 0; at < size; at += step) {
    for (uint64_t input = 0; input < inputs; input++) {
      for (int reg = 0; reg <= REGISTERS; reg++) {
        uint64_t value = reg == REGISTERS ? DATA : input * 1000 + reg;
        check(uc_reg_write(engine, UC_ARM64_REG_X0 + reg, &value));
      }
      check(uc_mem_write(engine, DATA, zeros, sizeof zeros));
      check(uc_emu_start(engine, CODE + at, caller, 0, 0));
      uint64_t result;
      check(uc_reg_read(engine, UC_ARM64_REG_X0, &result));
      checksum = checksum * 31 + result;
    }
  }
  printf("%f %" PRIu64 "\n", (double)(clock() - start) / CLOCKS_PER_SEC, checksum);
}
