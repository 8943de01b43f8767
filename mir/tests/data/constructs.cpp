// One small function for each construct that puts something of its own into MIR.

typedef int Ints __attribute__((vector_size(16)));
struct Large { int items[20]; };
struct Guard { Guard(); ~Guard(); };

extern "C" {
void use(void *);
int may_throw(int);
int weak() __attribute__((weak));
Large transform(Large);
__thread int per_thread;
int shared, café = 3;
volatile int device;

int variadic(int count, ...) {
    __builtin_va_list arguments;
    __builtin_va_start(arguments, count);
    int sum = 0;
    while (count--) sum += __builtin_va_arg(arguments, int);
    return sum;
}

int realigned_and_dynamic(int count) {
    alignas(64) int aligned[40];
    use(aligned);
    use(__builtin_alloca(count));
    return aligned[count];
}

int atomics(int value) { return __atomic_fetch_add(&shared, value, __ATOMIC_SEQ_CST) + device + per_thread++ + café; }

int jump_table(int selector, int value) {
    switch (selector) {
    case 0: return value * 3;
    case 1: use(0); return 4;
    case 2: return value >> 2;
    case 3: return value ^ 7;
    case 5: return may_throw(value);
    case 6: return 77 / value;
    default: return 0;
    }
}

int computed_goto(int index) {
    static void *labels[] = {&&first, &&second};
    goto *labels[index];
first:
    return 1;
second:
    use(0);
    return 2;
}

int assembly(int value, int *pointer) {
    int early;
    asm volatile("" : "=&r"(early), "+r"(value) : "r"(pointer), "m"(*pointer), "i"(4) : "memory");
    return early + value;
}

Ints vectors(Ints a, Ints b) { return a * b + Ints{1, 2, 3, 4}; }

void vectorized(int *__restrict to, short *from, int count) {
    for (int i = 0; i < count; i++) to[i] += from[i] * 3;
}

double pooled(double a, float b) { return a > b ? a * 1.7 : b + 0.3; }

int by_value(Large large) { return transform(large).items[3] + (weak ? weak() : 0); }

int exceptions(int value) {
    Guard guard;
    try {
        return may_throw(value);
    } catch (int thrown) {
        return thrown + value;
    }
}
}
