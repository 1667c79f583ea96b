/* CRC-32C, with the CPU's instruction where there is one. */
#include "fortap.h"

#include <string.h>

#if defined(FORTAP_SOFTWARE_CRC)
#elif defined(__x86_64__) && defined(__GNUC__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define HARDWARE_PRESENT() (__builtin_cpu_init(), __builtin_cpu_supports("sse4.2"))
#define STEP(state, word) _mm_crc32_u64(state, word)
#elif defined(__aarch64__) && defined(__linux__) && !defined(__AARCH64EB__)
#include <sys/auxv.h>
#define HARDWARE
#define HARDWARE_PRESENT() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define STEP(state, word) step(state, word)
static inline uint64_t step(uint64_t state, uint64_t word) {
  __asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
  return state;
}
#endif

static uint32_t by_byte[8][256];

static uint32_t in_software(uint32_t state, const unsigned char *byte, size_t length) {
  for (; length >= 8; length -= 8, byte += 8) {
    uint32_t next = 0;
    for (int i = 0; i < 4; i++)
      next ^= by_byte[7 - i][(byte[i] ^ state >> 8 * i) & 255] ^ by_byte[3 - i][byte[4 + i]];
    state = next;
  }
  while (length--) state = by_byte[0][(state ^ *byte++) & 255] ^ state >> 8;
  return state;
}

#ifdef HARDWARE
/* The instruction has a latency of three, so three lanes run at once and are then joined.
   Three lanes fit in 4 KiB, so that small fields gain too. */
enum { LANE = 1360 };
static bool hardware_present;
static uint32_t past_lane[4][256]; /* the effect of LANE zero bytes on each byte of the state */

static uint32_t skip_lane(uint64_t state) {
  return past_lane[0][state & 255] ^ past_lane[1][state >> 8 & 255] ^
         past_lane[2][state >> 16 & 255] ^ past_lane[3][state >> 24 & 255];
}

static inline uint64_t word_at(const unsigned char *byte) {
  uint64_t word;
  memcpy(&word, byte, sizeof word);
  return word;
}

HARDWARE static uint32_t in_hardware(uint64_t a, const unsigned char *byte, size_t length) {
  for (; length >= 3 * LANE; length -= 3 * LANE, byte += 3 * LANE) {
    uint64_t b = 0, c = 0;
    for (size_t i = 0; i < LANE; i += 8) {
      a = STEP(a, word_at(byte + i));
      b = STEP(b, word_at(byte + LANE + i));
      c = STEP(c, word_at(byte + 2 * LANE + i));
    }
    a = skip_lane(skip_lane(a) ^ b) ^ c;
  }
  for (; length >= 8; length -= 8, byte += 8) a = STEP(a, word_at(byte));
  return in_software((uint32_t)a, byte, length);
}
#endif

void fortap_crc32c_start(void) {
  for (uint32_t i = 0; i < 256; i++) {
    uint32_t state = i;
    for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? 0x82f63b78 : 0);
    by_byte[0][i] = state;
  }
  for (int n = 1; n < 8; n++)
    for (int i = 0; i < 256; i++)
      by_byte[n][i] = by_byte[0][by_byte[n - 1][i] & 255] ^ by_byte[n - 1][i] >> 8;
#ifdef HARDWARE
  static const unsigned char zeros[LANE];
  if (!(hardware_present = HARDWARE_PRESENT())) return;
  for (int n = 0; n < 4; n++)
    for (uint32_t i = 0; i < 256; i++) past_lane[n][i] = in_hardware(i << 8 * n, zeros, LANE);
#endif
}

uint32_t fortap_crc32c(uint32_t crc, const void *bytes, size_t length) {
#ifdef HARDWARE
  if (hardware_present) return ~in_hardware(~crc, bytes, length);
#endif
  return ~in_software(~crc, bytes, length);
}
