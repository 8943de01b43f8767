// Runs functions under test, without a C library. It answers each request on its standard input with the function's
// result and the final memory. The build defines FUNCTIONS(each), and links `memory` at MEMORY.

typedef unsigned long word;
typedef unsigned long long field;

#if defined(__mips__)
enum { EXIT = 4001, READ = 4003, WRITE = 4004 };
#define NUMBER "$2"
#define FIRST "$4"
#define SECOND "$5"
#define THIRD "$6"
#define SYSCALL "syscall\n move $4, $2"
#define CLOBBERS "$1", "$3", "$7", "$8", "$9", "$10", "$11", "$12", "$13", "$14", "$15", "$24", "$25", "hi", "lo"
#define START __start
#elif defined(__aarch64__)
enum { EXIT = 93, READ = 63, WRITE = 64 };
#define NUMBER "x8"
#define FIRST "x0"
#define SECOND "x1"
#define THIRD "x2"
#define SYSCALL "svc 0"
#define CLOBBERS "cc"
#define START _start
#else
enum { EXIT = 1, READ = 3, WRITE = 4 };
#define NUMBER "r0"
#define FIRST "r3"
#define SECOND "r4"
#define THIRD "r5"
#define SYSCALL "sc"
#define CLOBBERS "r6", "r7", "r8", "r9", "r10", "r11", "r12", "cr0", "ctr", "xer"
#define START _start
#endif

static long system_call(word which, word file, word bytes, word size) {
  register word number __asm__(NUMBER) = which, a __asm__(FIRST) = file;
  register word b __asm__(SECOND) = bytes, c __asm__(THIRD) = size;
  __asm__ volatile(SYSCALL : "+r"(number), "+r"(a), "+r"(b), "+r"(c) : : "memory", CLOBBERS);
  return a;
}

// Ends the program when the input ends.
static void transfer(word direction, void *bytes, word size) {
  for (word done = 0; done < size;) {
    long count = system_call(direction, direction == WRITE, (word)bytes + done, size - done);
    if (count <= 0) system_call(EXIT, 0, 0, 0);
    done += count;
  }
}

typedef word function(word, word, word, word, word, word, word, word);
#define DECLARE(name) function name;
#define LIST(name) name,
FUNCTIONS(DECLARE)
static function *const functions[] = {FUNCTIONS(LIST)};

__attribute__((section(".memory"))) char memory[1 << 16];

// What generated functions call. `generated.rs` gives the interpreter the same results. The count is at a fixed
// address since PowerPC's TOC pointer is an ordinary register to a caller that does not name it.
#define CALLS (*(volatile field *)(MEMORY + sizeof memory - 8))
word callee(void) { return ++CALLS * 0x9e3779b97f4a7c15; }
word other_callee(void) __attribute__((alias("callee")));

void START(void) {
  for (;;) {
    struct { field function, size, arguments[8]; } request;
    transfer(READ, &request, sizeof request);
    transfer(READ, memory, request.size);
    CALLS = 0;
    field *a = request.arguments;
#if defined(__mips__)
    // No modelled instruction writes $fcc0, so it starts as the low bit of the second argument.
    __asm__ volatile("ctc1 %0, $31" : : "r"((word)(a[1] & 1) << 23));
#endif
    field result = functions[request.function](a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
    transfer(WRITE, &result, sizeof result);
    transfer(WRITE, memory, request.size);
  }
}
