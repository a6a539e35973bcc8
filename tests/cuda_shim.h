// Runs CUDA source on the host. Each thread of a block is a fibre, which runs until it must wait for others.
// So one thread runs far ahead of the rest, and a missing barrier shows. Inline PTX does not run here.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ __thread
#define __launch_bounds__(threads)
#define __maxnreg__(registers)
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf

struct Index { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static Index threadIdx, blockIdx, gridDim;
extern "C" { __thread unsigned char dynamic_slm[1 << 18] __attribute__((aligned(16))); }

namespace shim {
struct Fibre { ucontext_t context; Index index; bool done; unsigned members; int kind; };
enum { RUNNING, BLOCK, WARP, SHUFFLE, BALLOT, MATRIX };
enum { STACK = 1 << 17 };
static Fibre fibres[1024];
static unsigned offers[1024][8];  // What each thread brought to its last meeting.
static unsigned seen[1024][32][8];
static ucontext_t scheduler;
static int count, current;
static const char *fault;
static void (*body)();

static void fail(const char *why) { fault = why; swapcontext(&fibres[current].context, &scheduler); }

// Waits for all members, and returns what each lane of the warp offered.
static unsigned (*meet(int kind, unsigned members, const void *offer = 0, size_t size = 0))[8] {
  Fibre &me = fibres[current];
  if (kind != BLOCK && !(members >> current % 32 & 1)) fail("a thread is not in its own mask");
  me.kind = kind, me.members = members;
  if (size) memcpy(offers[current], offer, size);
  swapcontext(&me.context, &scheduler);
  return seen[current];
}

static bool release(int thread) {
  const Fibre me = {{}, {}, false, fibres[thread].members, fibres[thread].kind};
  const int first = me.kind == BLOCK ? 0 : thread / 32 * 32, end = me.kind == BLOCK ? count : first + 32;
  for (int pass = 0; pass < 2; ++pass)
    for (int other = first; other < end; ++other) {
      if (me.kind != BLOCK && !(me.members >> other % 32 & 1)) continue;
      if (!pass && (other >= count || fibres[other].kind != me.kind || fibres[other].members != me.members)) return false;
      if (pass && me.kind > WARP) memcpy(seen[other], offers[first], sizeof seen[other]);
      if (pass) fibres[other].kind = RUNNING;
    }
  return true;
}

static void start() { body(); fibres[current].done = true; }

static void run_block(Index threads, bool backwards) {
  static char *stacks = (char *)malloc(1024L * STACK);
  for (int at = 0; at < count; ++at) {
    Fibre &fibre = fibres[at];
    fibre.done = false, fibre.kind = RUNNING;
    fibre.index = {at % threads.x, at / threads.x % threads.y, at / threads.x / threads.y};
    getcontext(&fibre.context);
    fibre.context.uc_stack = {stacks + at * (long)STACK, 0, STACK};
    fibre.context.uc_link = &scheduler;
    makecontext(&fibre.context, start, 0);
  }
  while (!fault) {
    int next = -1, left = 0;
    for (int at = 0; at < count && next < 0; ++at) {
      const int thread = backwards ? count - 1 - at : at;
      left += !fibres[thread].done;
      if (!fibres[thread].done && fibres[thread].kind == RUNNING) next = thread;
    }
    if (next < 0 && left) fault = "threads wait for others that never come";
    if (next < 0) return;
    current = next, threadIdx = fibres[next].index;
    swapcontext(&scheduler, &fibres[next].context);
    if (!fibres[next].done) release(next);
  }
}

static const char *launch(void (*thread)(), Index grid, Index threads, bool backwards) {
  body = thread, gridDim = grid, count = threads.x * threads.y * threads.z, fault = 0;
  for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < grid.x && !fault; ++blockIdx.x) run_block(threads, backwards);
  return fault;
}

static float half_value(unsigned bits, bool is_bf16) {
  union { unsigned bits; float value; _Float16 half; } both = {is_bf16 ? bits << 16 : bits & 0xffff};
  return is_bf16 ? both.value : (float)both.half;
}

// The fragments are those of m16n8k16 in the PTX manual. It adds the terms in order.
static void mma(float *c, const unsigned *a, const unsigned *b, bool is_bf16) {
  const unsigned mine[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const int lane = current % 32;
  auto all = meet(MATRIX, ~0u, mine, sizeof mine);
  for (int at = 0; at < 4; ++at)
    for (int k = 0, row = lane / 4 + at / 2 * 8, column = lane % 4 * 2 + at % 2; k < 16; ++k) {
      const unsigned x = all[row % 8 * 4 + k % 8 / 2][row / 8 + k / 8 * 2], y = all[column * 4 + k % 8 / 2][4 + k / 8];
      c[at] += half_value(x >> k % 2 * 16, is_bf16) * half_value(y >> k % 2 * 16, is_bf16);
    }
}

static void ldmatrix(unsigned *to, const unsigned char *row, bool transposed) {
  if ((uintptr_t)row % 16) fail("a row of ldmatrix is not aligned");
  const int lane = current % 32;
  auto all = meet(MATRIX, ~0u, row, 16);
  for (int matrix = 0; matrix < 4; ++matrix) {
    unsigned short halves[2];
    for (int half = 0, near = lane % 4 * 2; half < 2; ++half) {
      const int line = transposed ? near + half : lane / 4, column = transposed ? lane / 4 : near + half;
      memcpy(&halves[half], (char *)all[8 * matrix + line] + 2 * column, 2);
    }
    memcpy(&to[matrix], halves, 4);
  }
}
}  // namespace shim

static void __syncthreads() { shim::meet(shim::BLOCK, 0); }
static void __syncwarp(unsigned members = ~0u) { shim::meet(shim::WARP, members); }
template <class T> T __shfl_sync(unsigned members, T value, int source, int width) {
  const int lane = (shim::current % 32 & -width) + (source & (width - 1));
  if (!(members >> lane & 1)) shim::fail("a shuffle reads a lane outside its mask");
  memcpy(&value, shim::meet(shim::SHUFFLE, members, &value, sizeof value)[lane], sizeof value);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned members, T value, int flipped, int width) {
  return __shfl_sync(members, value, shim::current ^ flipped, width);
}
static unsigned __ballot_sync(unsigned members, int bit) {
  auto all = shim::meet(shim::BALLOT, members, &bit, sizeof bit);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= (unsigned)(all[lane][0] != 0) << lane;
  return bits & members;
}
static void matrix_step_f16(float *c, const unsigned *a, const unsigned *b) { shim::mma(c, a, b, false); }
static void matrix_step_bf16(float *c, const unsigned *a, const unsigned *b) { shim::mma(c, a, b, true); }
static void load_matrices(unsigned *to, const unsigned char *row) { shim::ldmatrix(to, row, false); }
static void load_matrices_transposed(unsigned *to, const unsigned char *row) { shim::ldmatrix(to, row, true); }

template <class T> T atomicAdd(T *place, T value) { T old = *place; __builtin_add_overflow(old, value, place); return old; }
template <class T> T atomicMin(T *place, T value) { T old = *place; *place = old < value ? old : value; return old; }
template <class T> T atomicMax(T *place, T value) { T old = *place; *place = old > value ? old : value; return old; }
template <class T> T atomicCAS(T *place, T expected, T value) { T old = *place; if (old == expected) *place = value; return old; }
static float __fmul_rn(float a, float b) { return a * b; }
static double __dmul_rn(double a, double b) { return a * b; }
static float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
static float __fdividef(float a, float b) { return a / b; }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static double rsqrt(double x) { return 1 / sqrt(x); }
